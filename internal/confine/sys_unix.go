//go:build unix

package confine

import (
	"os"
	"syscall"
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
