//go:build unix

package confine

import (
	"io"
	"os"
	"syscall"

	"github.com/sandbind/sandbind/internal/providerkit"
)

// Supported reports whether commands can run on this system at all.
const Supported = true

// newSession takes the terminal away from a command, and gives it a process group to kill.
func newSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

func killGroup(leader *os.Process) { _ = syscall.Kill(-leader.Pid, syscall.SIGKILL) }

func exitCode(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

func terminateGroup(leader *os.Process) { _ = syscall.Kill(-leader.Pid, syscall.SIGTERM) }

// withoutWaiting returns a reader of what a pipe holds now.
func withoutWaiting(pipe *os.File) io.Reader {
	return providerkit.ReaderFunc(func(p []byte) (n int, _ error) {
		if raw, err := pipe.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), p) }) // this end does not block
		}
		if n <= 0 {
			return 0, io.EOF
		}
		return n, nil
	})
}
