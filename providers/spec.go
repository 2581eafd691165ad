package providers

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"
)

// MaxAnnotation is the longest value of an annotation, in bytes.
const MaxAnnotation = 1024

// Spec describes a sandbox to create. The zero Spec asks for the provider's defaults.
type Spec struct {
	// Token is unique to one try at creating, and has the form of a label. A provider uses it to make
	// its own retries safe. The manager sets it.
	Token string
	// Template names the template or snapshot to start from.
	Template string
	// Env is given to every command. Names match [A-Za-z_][A-Za-z0-9_]*.
	Env     map[string]string
	Network Network
	// IdleTimeout sets the provider's own timer, a backstop for when no manager is running. The timer
	// suspends, and never deletes. Zero lets the manager choose from the policy.
	IdleTimeout time.Duration
	// Labels can be filtered on. Names and values are 1 to 63 characters of a-z, 0-9 and '-'.
	Labels map[string]string
	// Annotations are returned but cannot be filtered on. Names are as for labels; values are up to
	// [MaxAnnotation] bytes of UTF-8 without NUL.
	Annotations map[string]string
	// Options holds one provider's own settings, such as e2b.Options. Other providers refuse it.
	Options any
}

// Network says what a sandbox may connect to. Set at most one field.
//
// With the zero Network a sandbox reaches nothing private: not the application's host, its networks or its cloud's
// metadata. A provider that runs sandboxes next to the application, such as Docker, gives them no direct network.
// A hosted service keeps the public internet.
type Network struct {
	// Open sets no limit. Where sandboxes run next to the application, their code can reach all that its host can.
	Open bool
	// Block refuses all traffic.
	Block bool
	// Allow, if not empty, refuses all traffic except to these domains and CIDR ranges.
	Allow []string
}

var (
	labelPattern   = regexp.MustCompile(`^[a-z0-9-]{1,63}$`)
	envNamePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// Validate returns an [ErrInvalid] that names the field, if s breaks a rule given on [Spec].
func (s Spec) Validate() error {
	switch {
	case s.Token != "" && !labelPattern.MatchString(s.Token):
		return invalid("Token is not 1 to 63 characters of a-z, 0-9 and '-'")
	case !isText(s.Template):
		return invalid("Template is not UTF-8 without NUL")
	case s.IdleTimeout < 0:
		return invalid("IdleTimeout is negative")
	case s.Network.Block && len(s.Network.Allow) > 0:
		return invalid("Network has both Block and Allow")
	case s.Network.Open && s.Network.Block:
		return invalid("Network has both Open and Block")
	case s.Network.Open && len(s.Network.Allow) > 0:
		return invalid("Network has both Open and Allow")
	}
	for _, destination := range s.Network.Allow {
		if destination == "" || strings.ContainsAny(destination, ", \t\r\n") || !isText(destination) {
			return invalid("Network.Allow has %.80q, which is not one domain or CIDR range", destination)
		}
	}
	for name, value := range s.Labels {
		if !labelPattern.MatchString(name) || !labelPattern.MatchString(value) {
			return invalid("Labels[%.80q]: a name or value is not 1 to 63 characters of a-z, 0-9 and '-'", name)
		}
	}
	for name, value := range s.Annotations {
		if !labelPattern.MatchString(name) {
			return invalid("Annotations[%.80q]: the name is not 1 to 63 characters of a-z, 0-9 and '-'", name)
		}
		if len(value) > MaxAnnotation || !isText(value) {
			return invalid("Annotations[%q]: the value is not up to %d bytes of UTF-8 without NUL", name, MaxAnnotation)
		}
	}
	return validateEnv(s.Env)
}

// validateEnv never quotes a value, or a bad name, since "NAME=secret" is a common mistake.
func validateEnv(env map[string]string) error {
	for name, value := range env {
		if !envNamePattern.MatchString(name) {
			return invalid("Env has a name that does not match %s", envNamePattern)
		}
		if !isText(value) {
			return invalid("Env[%q] is not UTF-8 without NUL", name)
		}
	}
	return nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

func invalid(format string, args ...any) error {
	return &Error{Kind: ErrInvalid, NoEffect: true, Err: fmt.Errorf(format, args...)}
}
