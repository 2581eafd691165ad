package providers

import "time"

// Halt is a stop that a provider made because of what a sandbox did, such as filling its disk. Its processes have
// ended, and its workspace is kept. The error of a call that it cut short wraps a *Halt.
type Halt struct {
	// Cause is a clause for people and models to read, such as "it went over its disk limit of 10 GiB".
	Cause string
	// At is by the provider's clock, and is the same in every report of one halt.
	At time.Time
}

func (h *Halt) Error() string { return "the sandbox was stopped because " + h.Cause }

// Booted is the ability to tell what became of a sandbox before it was connected to. Get it through [Sandbox.As].
type Booted interface {
	Boot() Boot
}

// Boot describes a running sandbox's start.
type Boot struct {
	// System names the sandbox's files outside its workspace. It changes whenever those go back to the template's.
	System string
	// Halt is set if the Connect that made this handle woke the sandbox from one.
	Halt *Halt
}
