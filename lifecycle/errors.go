package lifecycle

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"github.com/sandbind/sandbind/binding"
)

// Errors from a [Manager]. Errors from the store, the provider and the hooks are passed on wrapped.
var (
	// ErrClosed means that the manager has been closed.
	ErrClosed = errors.New("the manager is closed")
	// ErrNamespace means that the store belongs to another namespace.
	ErrNamespace = errors.New("the store belongs to another namespace")
	// ErrUnknownEnvironment means that neither the list nor the lookup has the environment.
	ErrUnknownEnvironment = errors.New("unknown environment")
	// ErrRetired means that the environment takes no new sandbox.
	ErrRetired = errors.New("the environment is retired")

	// ErrNoSandbox means that the session has no such sandbox, and none was to be made.
	ErrNoSandbox = errors.New("the session has no such sandbox")
	// ErrDestroying means that the session's sandbox is being destroyed.
	ErrDestroying = errors.New("the sandbox is being destroyed")
	// ErrEnded means that the session was ended.
	ErrEnded = errors.New("the session has ended")
	// ErrBusy means that the session cannot take the request now: its recent creations failed and are
	// backing off, its record is full, or another operation has it. Try again later.
	ErrBusy = errors.New("the session is busy")

	// ErrLost means that the sandbox is confirmed lost, and was not replaced. The binding stays until
	// it is destroyed or rebuilt.
	ErrLost = errors.New("the sandbox is lost")
	// ErrGuarded means that a step needs a hook which this manager lacks, and is left to one that has it.
	ErrGuarded = errors.New("guarded by a hook that this manager lacks")
	// ErrAccountChanged means that the environment's credentials are not known to be for the account
	// that made the sandbox, so its absence proves nothing. Restore them, or see [Manager.Forget].
	ErrAccountChanged = errors.New("the provider account has changed")

	// ErrBindingChanged means that the session got a newer sandbox during a destroy, which survives.
	ErrBindingChanged = errors.New("the binding changed, and the newer sandbox was kept")
	// ErrPending means that a delete is on record but not confirmed. A sweep will finish it.
	ErrPending = errors.New("the delete is pending")

	// ErrLeaseEnded means that a lease was released, expired or was revoked, or is the zero Lease.
	// The error also wraps the cause: [ErrLeaseExpired], [ErrDestroying] or [ErrClosed].
	ErrLeaseEnded = errors.New("the lease has ended")
	// ErrLeaseExpired means that a lease reached [Config.MaxLeaseAge], or could not be renewed until
	// its sandbox had been stopped.
	ErrLeaseExpired = errors.New("it expired")
)

var (
	// errUnchanged tells update that the record needs no write.
	errUnchanged = errors.New("unchanged")
	// errAgain means that the record is not as it was when a step was chosen: read, and decide again.
	errAgain = fmt.Errorf("%w: its record changed meanwhile", ErrBusy)
)

var urlPattern = regexp.MustCompile(`[a-zA-Z][a-zA-Z0-9+.-]*://[^\s"']+`)

// recordable makes text fit for a record or a log: one line, bounded, with no credentials in its URLs
// and none of the given values.
func recordable(text string, secrets map[string]string) string {
	const shortestSecret = 8
	for _, secret := range secrets {
		if len(secret) >= shortestSecret {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	text = urlPattern.ReplaceAllStringFunc(text, func(match string) string {
		u, err := url.Parse(match)
		if err != nil {
			return "[url]"
		}
		return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
	})
	text = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
	return strings.ToValidUTF8(text[:min(len(text), binding.MaxText)], "")
}
