package process

// Succeeded reports whether the process ended by itself with the exit code 0.
func (s Status) Succeeded() bool { return s.State == Exited && s.ExitCode == 0 }
