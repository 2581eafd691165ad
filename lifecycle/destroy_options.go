package lifecycle

import (
	"cmp"
	"errors"

	"github.com/sandbind/sandbind/binding"
)

// DestroyOption adjusts [Manager.Destroy] and the other calls that tear sandboxes down.
type DestroyOption func(*destroyOptions)

// Force skips the wait for leases. It skips no check of a sandbox's ID, labels or account.
func Force() DestroyOption {
	return func(o *destroyOptions) { o.force = true }
}

// OnlyToken limits [Manager.Destroy] to one sandbox, current or retained. If that one has been replaced,
// the error is [ErrBindingChanged]. The other calls refuse this option.
func OnlyToken(token binding.Token) DestroyOption {
	return func(o *destroyOptions) { o.only = cmp.Or(token, noToken) }
}

// Consent lets [Manager.Retire] and [Manager.Purge] go ahead. The other calls need none.
func Consent() DestroyOption {
	return func(o *destroyOptions) { o.consent = true }
}

// KeepClosed makes [Manager.Purge] close the tenant first, so that a late message makes nothing. Its sessions then get
// [ErrTenantClosed], in every process, until [Manager.ReopenTenant]. The other calls refuse this option.
func KeepClosed() DestroyOption {
	return func(o *destroyOptions) { o.keepClosed = true }
}

type destroyOptions struct {
	force      bool
	consent    bool
	keepClosed bool
	only       binding.Token
}

func newDestroyOptions(opts []DestroyOption) destroyOptions {
	var o destroyOptions
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

var (
	errOnlyToken  = errors.New("the option OnlyToken is for Destroy alone")
	errKeepClosed = errors.New("the option KeepClosed is for Purge alone")
)
