//go:build linux

package server

import (
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/proc"
)

// endFirstRelease clears what release 0.2 left beside the state's folder. That had a shell script to supervise each
// process, which stops it once it reads so from a pipe, and holds a lock until then.
func (g *guest) endFirstRelease(parent string) {
	processes := path.Join(parent, "sandbind-processes")
	var supervised []*os.File
	for _, name := range disk.Names(processes, 1000) {
		folder := path.Join(processes, name)
		control, err := os.OpenFile(path.Join(folder, "control"), os.O_WRONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			continue // Nothing reads it.
		}
		_ = os.WriteFile(path.Join(folder, "stop"), []byte("0\n"), 0o600) // Without this a service starts again.
		_, _ = control.WriteString("stop 0\n")
		_ = control.Close()
		if lock, _, err := disk.Open(path.Join(folder, "lock")); err == nil {
			supervised = append(supervised, lock)
		}
	}
	deadline := time.Now().Add(answerTimeout / 4)
	for _, lock := range supervised {
		awaitLock(lock, time.Until(deadline))
	}
	proc.CloseAll(supervised...)
	if len(supervised) > 0 {
		g.notify("replaced", replacedNotice)
	}
	if heard, err := disk.Read(path.Join(parent, "sandbind-calls", "told"), 256); err == nil {
		g.calls.SetHeard(strings.TrimSpace(string(heard)))
	}
	for _, folder := range []string{"sandbind-processes", "sandbind-python", "sandbind-calls"} {
		_ = os.RemoveAll(path.Join(parent, folder)) // What is left is tried again by the next guest.
	}
}
