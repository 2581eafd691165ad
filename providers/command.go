package providers

import (
	"io"
	"time"
)

// MaxGracePeriod is the longest [Command.GracePeriod].
const MaxGracePeriod = 10 * time.Minute

// MaxCommandSize is the most that a command's Args, Shell and Env may hold together, in bytes.
// Send more than that on Stdin or in a file.
const MaxCommandSize = 100 << 10

// Command describes a process to run. Exactly one of Args and Shell is set. All its text is UTF-8
// without NUL; its streams carry any bytes.
type Command struct {
	// Args is the program and its arguments, which no shell interprets.
	Args []string
	// Shell is a line for /bin/sh.
	Shell string
	// Env adds to the sandbox's variables, and overrides them.
	Env map[string]string
	// Dir is where the command starts; the default is Workdir. One that does not exist is [ErrInvalid].
	Dir string
	// User runs the command as another user. A provider that cannot do so refuses with ErrInvalid.
	User string
	// Stdin is read until EOF or until the command exits; nil is empty. Some providers read ahead, or all
	// of it, so a dialogue through it may not work. A Read that is blocked when Exec returns is abandoned.
	Stdin io.Reader
	// Stdout and Stderr receive output as it is produced; nil discards it. They are written one at a
	// time, and never after Exec returns. If they are the same writer, as == tells, the command gets one
	// stream for both, and its output keeps its order. [OutputBuffer] keeps a bounded part of it.
	Stdout, Stderr io.Writer
	// GracePeriod makes a cancellation gentle: the command and its descendants get SIGTERM, and SIGKILL only
	// if they are still there after this long. Exec passes their output on meanwhile, and then returns the
	// cancellation. With zero, or on an error from a stream, they get SIGKILL at once.
	GracePeriod time.Duration
}

// Argv returns the program and arguments that c stands for.
func (c Command) Argv() []string {
	if c.Shell != "" {
		return []string{"/bin/sh", "-c", c.Shell}
	}
	return c.Args
}

// Validate returns an [ErrInvalid] that names the cause, if c breaks a rule given on [Command].
func (c Command) Validate() error {
	if (len(c.Args) == 0) == (c.Shell == "") {
		return invalid("a command needs exactly one of Args and Shell")
	}
	if c.Argv()[0] == "" {
		return invalid("the program's name is empty")
	}
	if c.GracePeriod < 0 || c.GracePeriod > MaxGracePeriod {
		return invalid("GracePeriod is negative, or over %v", MaxGracePeriod)
	}
	size := 0
	for _, text := range append([]string{c.Shell, c.Dir, c.User}, c.Args...) {
		size += len(text) + 1
		if !isText(text) {
			return invalid("the command's text is not UTF-8 without NUL")
		}
	}
	for name, value := range c.Env {
		size += len(name) + len(value)
	}
	if size > MaxCommandSize {
		return invalid("the command is %d bytes long, over the limit of %d", size, MaxCommandSize)
	}
	return validateEnv(c.Env)
}

// Result is how a command ended.
type Result struct {
	// ExitCode is as a shell reports it: 127 for a missing program, and 128+n for death by signal n.
	ExitCode int
	// OutOfMemory means that, while the command ran, the system killed a process of the sandbox for lack of
	// memory. If that was the command's own, ExitCode is 137. A provider that cannot tell leaves it false.
	OutOfMemory bool
}
