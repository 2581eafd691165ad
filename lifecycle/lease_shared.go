package lifecycle

import (
	"context"
	"io"
	"sync"
	"sync/atomic"

	"github.com/sandbind/sandbind/providers"
)

// sharedState is what a lease keeps for [leaseInsides].
type sharedState struct {
	valueOnce sync.Once
	value     any
	endedOnce sync.Once
	ended     context.Context
	settings  atomic.Pointer[map[string]string]
}

// leaseInsides implements providerkit.Lease.
type leaseInsides struct{ lease *Lease }

func (i leaseInsides) Is(s providers.Sandbox) bool {
	lease, ok := s.(*Lease)
	return ok && lease == i.lease
}

func (i leaseInsides) Variables() map[string]string {
	if i.lease.vars == nil {
		return nil
	}
	return *i.lease.vars
}

func (i leaseInsides) SetSettings(settings map[string]string) {
	i.lease.shared.settings.Store(&settings)
}

func (i leaseInsides) Settings() map[string]string {
	if settings := i.lease.shared.settings.Load(); settings != nil {
		return *settings
	}
	return nil
}

func (i leaseInsides) WorkContext() context.Context { return i.lease.workContext() }

func (i leaseInsides) Ended() context.Context {
	l := i.lease
	l.shared.endedOnce.Do(func() {
		ended, end := context.WithCancelCause(context.Background())
		l.shared.ended = ended
		context.AfterFunc(l.Context(), func() {
			// After an interrupt there is some overtime.
			overtime := l.workContext()
			context.AfterFunc(overtime, func() { end(context.Cause(overtime)) })
		})
	})
	return l.shared.ended
}

func (i leaseInsides) Call(ctx context.Context, do func(context.Context, providers.Sandbox) error) error {
	return i.lease.call(
		ctx,
		nil,
		func(ctx context.Context, s providers.Sandbox, _ io.Reader) error { return do(ctx, s) },
	)
}

func (i leaseInsides) Shared(create func() any) any {
	shared := &i.lease.shared
	shared.valueOnce.Do(func() { shared.value = create() })
	return shared.value
}
