//go:build !unix

package confine

import (
	"io"
	"os"
	"syscall"
)

// Supported reports whether commands can run on this system at all.
const Supported = false

func newSession() *syscall.SysProcAttr { return nil }

func killGroup(leader *os.Process) { _ = leader.Kill() }

func exitCode(state *os.ProcessState) int { return state.ExitCode() }

func terminateGroup(leader *os.Process) { killGroup(leader) }

func withoutWaiting(*os.File) io.Reader { return io.MultiReader() }
