package wire

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// Spec is process.Spec, which says what its fields mean. Its JSON form is a service's declaration, a stored format.
type Spec struct {
	Args        []string          `json:"args,omitempty"`
	Shell       string            `json:"shell,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
	Dir         string            `json:"dir,omitempty"`
	Description string            `json:"description,omitempty"`
	Input       bool              `json:"input,omitempty"`
	Terminal    bool              `json:"terminal,omitempty"`
	MaxOutput   int               `json:"max_output,omitempty"`
	Service     bool              `json:"-"`
	Port        int               `json:"port,omitempty"`
}

// MaxSpecSize bounds a spec's text.
const MaxSpecSize = 12 << 10

// Validate checks what the guest needs of a spec.
func (spec Spec) Validate() error {
	size := len(spec.Shell) + len(spec.Description) + len(spec.Dir) + len(strings.Join(spec.Args, " "))
	for name, value := range spec.Env {
		size += len(name) + len(value)
	}
	switch {
	case (len(spec.Args) == 0) == (spec.Shell == ""):
		return errors.New("a command needs exactly one of Args and Shell")
	case size > MaxSpecSize:
		return fmt.Errorf("the command is %d bytes long, over the limit of %d: put it in a file", size, MaxSpecSize)
	case spec.MaxOutput != 0 && (spec.MaxOutput < 64<<10 || spec.MaxOutput > 1<<30):
		return fmt.Errorf("MaxOutput is %d: it must be from 64 KiB to 1 GiB", spec.MaxOutput)
	case spec.Port != 0 && !spec.Service:
		return errors.New("only a service has a port")
	case spec.Port < 0 || spec.Port > 65535:
		return fmt.Errorf("%d is not a port", spec.Port)
	}
	return nil
}

// IsName reports whether a name may be that of a process, a cell or a call. Each is also a file's name.
func IsName(name string) bool {
	const first = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
	return name != "" && len(name) <= 64 && strings.Contains(first, name[:1]) && strings.Trim(name, first+".-") == ""
}

// Ref names a process.
type Ref struct {
	Name string `json:"name"`
	// Run, unless it is empty, must be that of the process.
	Run string `json:"run,omitempty"`
}

// Start asks for a process.
type Start struct {
	// Ref.Run is the host's choice, by which it knows whether this request started the process.
	Ref
	Spec    Spec `json:"spec"`
	Service bool `json:"service,omitempty"`
}

// State is process.State.
type State string

// The states.
const (
	Running    State = "running"
	Restarting State = "restarting"
	Exited     State = "exited"
	Stopped    State = "stopped"
	Lost       State = "lost"
)

// Ended reports whether a process in this state will do nothing more.
func (s State) Ended() bool { return s != Running && s != Restarting }

// Status describes a process, as process.Status does.
type Status struct {
	Ref
	State      State     `json:"state"`
	ExitCode   int       `json:"exit_code"`
	Command    string    `json:"command"`
	StartedAt  time.Time `json:"started_at,omitzero"`
	EndedAt    time.Time `json:"ended_at,omitzero"`
	OutputSize int64     `json:"output_size,omitempty"`
	// TimedOut means that its time limit stopped it.
	TimedOut bool `json:"timed_out,omitempty"`

	Service    bool   `json:"service,omitempty"`
	Port       int    `json:"port,omitempty"`
	Crashes    int    `json:"crashes,omitempty"`
	LastOutput string `json:"last_output,omitempty"`
	Problem    string `json:"problem,omitempty"`

	StartedNow bool `json:"started_now,omitempty"`
	// Taken, in the answer to a start, means that the process is another command than was asked for.
	Taken bool `json:"taken,omitempty"`
}

// Read asks for a process's status, and one stretch of its output.
type Read struct {
	Ref
	Offset int64 `json:"offset,omitempty"`
	Limit  int   `json:"limit,omitempty"`
	// Wait is how long to wait for output past the offset, or for the end.
	Wait time.Duration `json:"wait,omitempty"`
}

// Feed is input for a process.
type Feed struct {
	Ref
	Data []byte `json:"data,omitempty"`
	// Close ends the input, in place of Data.
	Close bool `json:"close,omitempty"`
}

// Resize gives a process's terminal another size.
type Resize struct {
	Ref
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// Stop asks for the end of a process.
type Stop struct {
	Ref
	Grace time.Duration `json:"grace,omitempty"`
}

// Pause stops all that the guest has started, for Limit at most. With no Limit, it ends the pause of that Name.
type Pause struct {
	Name  string        `json:"name"`
	Limit time.Duration `json:"limit,omitempty"`
}

// Port names a TCP port on the sandbox's loopback.
type Port struct {
	Number int           `json:"number"`
	Wait   time.Duration `json:"wait,omitempty"`
	// OnlyCrashes leaves the port alone, since a server of another's may have it.
	OnlyCrashes bool `json:"only_crashes,omitempty"`
}

// PortState tells whether a port listens.
type PortState struct {
	Open bool `json:"open,omitempty"`
	// Crashing is the port's service, if that has crashed twice in a row.
	Crashing *Status `json:"crashing,omitempty"`
}
