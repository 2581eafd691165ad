package daytonatest

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/sandbind/sandbind/internal/confine"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers/internal/emulator"
)

// Each line of a command's log starts with one of these.
const (
	stdoutMarker = "\x01\x01\x01"
	stderrMarker = "\x02\x02\x02"
)

// session is a long-lived shell. Its commands run one after another, and share its directory and variables.
type session struct {
	machine *emulator.Machine
	shell   *confine.Process
	dir     string
	divider string // what the shell prints on both streams after each command

	mu       sync.Mutex
	commands []*command
}

// command is guarded by its session's lock.
type command struct {
	id, text  string
	echoInput bool
	log       string
	exitCode  int
	open      int // streams that have not reached the divider
	done      chan struct{}
}

func newSession(machine *emulator.Machine, shell string) (_ *session, err error) {
	s := &session{machine: machine, dir: machine.Abs(sessionsFolder + "/" + random.Hex(8)), divider: random.Hex(16)}
	s.shell, err = machine.Start(confine.Command{Argv: strings.Fields(shell)})
	if err != nil {
		return nil, err
	}
	go func() {
		defer s.shell.Close()
		var pumps sync.WaitGroup
		pumps.Go(func() { s.collect(s.shell.Stdout, stdoutMarker) })
		pumps.Go(func() { s.collect(s.shell.Stderr, stderrMarker) })
		pumps.Wait()
	}()
	return s, nil
}

// collect frames one stream by lines, so a partial line waits for its newline or the command's end.
func (s *session) collect(pipe *os.File, marker string) {
	lines := bufio.NewReader(pipe)
	current := 0 // the index of the command that is writing
	for {
		line, err := lines.ReadString('\n')
		if err != nil {
			return // a command that ends the shell never gets an exit code
		}
		text, code, divided := strings.Cut(strings.TrimSuffix(line, "\n"), s.divider)
		s.mu.Lock()
		if current < len(s.commands) {
			c := s.commands[current]
			if text != "" || !divided {
				c.log += marker + strings.ReplaceAll(text, "\x00", "") + "\n"
			}
			if divided {
				c.exitCode, _ = strconv.Atoi(code)
				current++
				c.open--
				if c.open == 0 {
					close(c.done)
				}
			}
		}
		s.mu.Unlock()
	}
}

// submit sources a command into the shell. An asynchronous one gets a stdin that never ends.
func (s *session) submit(text string, async, echoInput bool) (*command, error) {
	c := &command{
		id:        "00000000-0000-4000-8000-" + random.Hex(6),
		text:      text,
		echoInput: echoInput,
		open:      2,
		done:      make(chan struct{}),
	}
	file := s.dir + "/" + c.id
	if _, err := s.machine.Save(file, strings.NewReader(text)); err != nil {
		return nil, err
	}
	prepare := ""
	input := "</dev/null"
	if async {
		prepare = "mkfifo " + file + ".in; "
		input = "<>" + file + ".in"
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commands = append(s.commands, c)
	const line = "%s. %s %s; daytona_code=$?; echo %s$daytona_code; echo %[4]s$daytona_code >&2\n"
	_, err := fmt.Fprintf(s.shell.Stdin, line, prepare, file, input, s.divider)
	return c, err
}

func (s *session) sendInput(c *command, text string) error {
	pipe, err := s.machine.OpenPipe(s.dir + "/" + c.id + ".in")
	if err != nil {
		return err
	}
	defer pipe.Close()
	text = strings.TrimSuffix(text, "\n") + "\n"
	if c.echoInput {
		s.mu.Lock()
		c.log += stdoutMarker + text
		s.mu.Unlock()
	}
	_, err = io.WriteString(pipe, text)
	return err
}

// read returns a command's log so far, and its exit code if it has ended.
func (s *session) read(c *command) (log string, exitCode int, ended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return c.log, c.exitCode, c.open == 0
}

func (s *session) close() {
	_ = s.machine.Kill("TERM", -s.shell.PID) // the shell may have ended already
	_ = s.shell.Stdin.Close()
	_ = s.machine.RemoveAll(s.dir)
}
