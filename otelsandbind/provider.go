package otelsandbind

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// errorTypes is in order of precedence.
var errorTypes = []struct {
	name string
	err  error
}{
	{"canceled", context.Canceled},
	{"lost", lifecycle.ErrLost},
	{"account_changed", lifecycle.ErrAccountChanged},
	{"binding_changed", lifecycle.ErrBindingChanged},
	{"pending", lifecycle.ErrPending},
	{"ended", lifecycle.ErrEnded},
	{"quota", lifecycle.ErrQuota},
	{"outdated", lifecycle.ErrOutdated},
	{"interrupted", lifecycle.ErrInterrupted},
	{"destroying", lifecycle.ErrDestroying},
	{"busy", lifecycle.ErrBusy},
	{"not_found", providers.ErrNotFound},
	{"not_running", providers.ErrNotRunning},
	{"unauthorized", providers.ErrUnauthorized},
	{"invalid", providers.ErrInvalid},
	{"capacity", providers.ErrCapacity},
	{"mismatch", providers.ErrMismatch},
	{"timeout", context.DeadlineExceeded},
	{"unavailable", providers.ErrUnavailable},
}

func errorType(err error) attribute.KeyValue {
	for _, kind := range errorTypes {
		if errors.Is(err, kind.err) {
			return attribute.String("error.type", kind.name)
		}
	}
	return attribute.String("error.type", "other")
}

// call starts a span for one call to a provider. Defer the function that it returns, with the call's error.
func (in *instruments) call(ctx context.Context, operation string) (context.Context, func(*error)) {
	ctx, span := in.tracer.Start(ctx, "sandbind.provider."+operation, trace.WithSpanKind(trace.SpanKindClient))
	return ctx, func(failure *error) {
		err := *failure
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errors.ErrUnsupported) {
			err = nil // an answer, not a failure
		}
		if err != nil && !errors.Is(err, context.Canceled) {
			name := attribute.String("sandbind.operation", operation)
			in.providerErrors.Add(ctx, 1, metric.WithAttributes(name, errorType(err)))
		}
		end(span, err)
	}
}

func (in *instruments) wrap(env lifecycle.Environment) lifecycle.Environment {
	if env.Provider != nil {
		env.Provider = provider{env.Provider, in}
	}
	return env
}

type provider struct {
	inner providers.Provider
	in    *instruments
}

func (p provider) Identity(ctx context.Context) (_ providers.Identity, err error) {
	ctx, done := p.in.call(ctx, "identity")
	defer done(&err)
	return p.inner.Identity(ctx)
}

func (p provider) Create(ctx context.Context, spec providers.Spec) (_ providers.Info, err error) {
	ctx, done := p.in.call(ctx, "create")
	defer done(&err)
	return p.inner.Create(ctx, spec)
}

func (p provider) Inspect(ctx context.Context, id string) (_ providers.Info, err error) {
	ctx, done := p.in.call(ctx, "inspect")
	defer done(&err)
	return p.inner.Inspect(ctx, id)
}

func (p provider) Connect(ctx context.Context, id string) (_ providers.Sandbox, err error) {
	ctx, done := p.in.call(ctx, "connect")
	defer done(&err)
	s, err := p.inner.Connect(ctx, id)
	if err != nil || s == nil {
		return nil, err
	}
	return sandbox{s, p.in}, nil
}

func (p provider) Suspend(ctx context.Context, id string) (err error) {
	ctx, done := p.in.call(ctx, "suspend")
	defer done(&err)
	return p.inner.Suspend(ctx, id)
}

func (p provider) Delete(ctx context.Context, id string) (err error) {
	ctx, done := p.in.call(ctx, "delete")
	defer done(&err)
	return p.inner.Delete(ctx, id)
}

func (p provider) List(ctx context.Context, labels map[string]string) iter.Seq2[providers.Info, error] {
	return func(yield func(providers.Info, error) bool) {
		var last error
		ctx, done := p.in.call(ctx, "list")
		defer done(&last)
		for info, err := range p.inner.List(ctx, labels) {
			last = err
			if !yield(info, err) {
				return
			}
		}
	}
}

// sandbox instruments the calls that move data or keep a sandbox alive, and passes the small ones through.
type sandbox struct {
	providers.Sandbox
	in *instruments
}

func (s sandbox) KeepAlive(ctx context.Context) (err error) {
	ctx, done := s.in.call(ctx, "keep_alive")
	defer done(&err)
	return s.Sandbox.KeepAlive(ctx)
}

func (s sandbox) Exec(ctx context.Context, cmd providers.Command) (_ providers.Result, err error) {
	ctx, done := s.in.call(ctx, "exec")
	defer done(&err)
	return s.Sandbox.Exec(ctx, cmd)
}

func (s sandbox) Open(ctx context.Context, path string) (_ io.ReadCloser, err error) {
	ctx, done := s.in.call(ctx, "open")
	defer done(&err)
	return s.Sandbox.Open(ctx, path)
}

func (s sandbox) Write(ctx context.Context, path string, r io.Reader, mode fs.FileMode) (err error) {
	ctx, done := s.in.call(ctx, "write")
	defer done(&err)
	return s.Sandbox.Write(ctx, path, r, mode)
}
