package confine

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
)

// holder is a process that keeps namespaces open. It ends with close, or with this process.
type holder struct {
	pid      int      // of the process inside them
	lifeline *os.File // its stdin
	cmd      *exec.Cmd
	exited   chan struct{}
}

// startHolder takes a command line for bubblewrap, without the program to run.
func startHolder(argv []string) (_ *holder, err error) {
	stdin, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	h := &holder{lifeline: lifeline}
	report, reportWriter, err := os.Pipe()
	defer closeAll(stdin, report, reportWriter)
	defer func() {
		if err != nil {
			h.close()
		}
	}()
	if err != nil {
		return nil, err
	}
	const script = "trap '' HUP INT TERM; echo ready; read -r line"
	cmd := &exec.Cmd{
		Path:        argv[0],
		Args:        slices.Concat(argv, []string{"--die-with-parent", "--info-fd", "3", "/bin/sh", "-c", script}),
		Env:         []string{"PATH=" + Path},
		SysProcAttr: newSession(),
		Stdin:       stdin,
		Stdout:      reportWriter,
		ExtraFiles:  []*os.File{reportWriter},
	}
	h.exited, err = startProcess(cmd)
	if err != nil {
		return nil, err
	}
	h.cmd = cmd
	closeAll(reportWriter)

	var info []byte
	lines := bufio.NewScanner(report)
	for lines.Scan() && lines.Text() != "ready" {
		info = append(info, lines.Bytes()...)
	}
	var child struct {
		PID int `json:"child-pid"`
	}
	if err := json.Unmarshal(info, &child); err != nil {
		return nil, fmt.Errorf("bubblewrap could not make a namespace: %w", err)
	}
	h.pid = child.PID
	return h, nil
}

func (h *holder) close() {
	if h.cmd != nil {
		killGroup(h.cmd.Process)
		<-h.exited
	}
	closeAll(h.lifeline)
}
