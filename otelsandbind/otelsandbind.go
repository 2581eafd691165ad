// Package otelsandbind reports a manager's work as OpenTelemetry spans and metrics.
//
//	sandbind.acquire.duration    histogram, s  sandbind.outcome: the lease's origin, or "error"
//	sandbind.cap.refusals        counter       sandbind.cap: "tenant" or "environment"
//	sandbind.cap.used            gauge         sandbind.cap: sandboxes with a place under one
//	sandbind.cap.full            gauge         sandbind.cap: tenants or environments with no room
//	sandbind.running.time        counter, s    sandbind.purpose, sandbind.estimated: of ended runs, given a Usage hook
//	sandbind.usage.waiting       gauge         ended runs that the Usage hook has yet to take
//	sandbind.pool.requests       counter       sandbind.environment, sandbind.outcome: "hit" or "miss"
//	sandbind.pool.size           gauge         sandbind.environment: what its pool should have
//	sandbind.pool.ready          gauge         sandbind.environment: sandboxes on offer
//	sandbind.losses              counter
//	sandbind.events              counter       sandbind.event, sandbind.reason
//	sandbind.provider.errors     counter       sandbind.operation, error.type
//	sandbind.sandboxes           gauge         sandbind.state
//	sandbind.pending_delete.age  gauge, s      of the oldest; zero if there is none
//	sandbind.sweep.lateness      gauge, s      of the step that has been due for longest, at Run's last scan
//	sandbind.sweep.due           gauge         records that wait for a step
//	sandbind.sweep.stalled       gauge         environments in which no work gets done
//
// No metric names a tenant or a session, and only a pool's names an environment. Spans name a session only by the
// hash of its key, and carry the kind of an error but not its text.
package otelsandbind

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
)

const scope = "github.com/sandbind/sandbind/otelsandbind"

// Options adjusts [Attach]. A nil *Options is the zero value.
type Options struct {
	// TracerProvider and MeterProvider default to the global ones.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// Store, if set, turns on the gauges of sandboxes, caps, pools, usage and pending deletes. They describe the whole
	// store, and take a listing of it, so set it in one process only.
	Store binding.Store
	// ScanInterval is the least time between two such listings. The default is a minute.
	ScanInterval time.Duration
}

type instruments struct {
	tracer                         trace.Tracer
	acquires                       metric.Float64Histogram
	losses, events, providerErrors metric.Int64Counter
	refusals, poolRequests         metric.Int64Counter
	runningTime                    metric.Float64Counter
	lateness                       metric.Float64Gauge
	due, stalled                   metric.Int64Gauge
}

func newInstruments(meter metric.Meter, tracer trace.Tracer) (*instruments, error) {
	f := &factory{meter: meter}
	in := &instruments{
		tracer:         tracer,
		acquires:       f.secondsHistogram("sandbind.acquire.duration", "Time to get a lease"),
		losses:         f.counter("sandbind.losses", "Sandboxes confirmed lost"),
		events:         f.counter("sandbind.events", "Lifecycle events"),
		providerErrors: f.counter("sandbind.provider.errors", "Failed calls to a provider"),
		refusals:       f.counter("sandbind.cap.refusals", "Operations refused by a full cap"),
		poolRequests:   f.counter("sandbind.pool.requests", "New sandboxes that a pool had, or did not have"),
		runningTime:    f.secondsCounter("sandbind.running.time", "Length of the runs that have ended"),
		lateness:       f.secondsGauge("sandbind.sweep.lateness", "How long the oldest step has been due"),
		due:            f.gauge("sandbind.sweep.due", "Records that wait for a step"),
		stalled:        f.gauge("sandbind.sweep.stalled", "Environments in which the sweep gets no work done"),
	}
	return in, f.err
}

// Attach instruments the manager that will be made from cfg. Any Trace, OnEvent and OnSweep that cfg has, or is given
// later, still run. Call stop before closing the store.
func Attach(cfg *lifecycle.Config, opts *Options) (stop func() error, err error) {
	opts = cmp.Or(opts, &Options{})
	meter := cmp.Or(opts.MeterProvider, otel.GetMeterProvider()).Meter(scope)
	tracer := cmp.Or(opts.TracerProvider, otel.GetTracerProvider()).Tracer(scope)
	in, err := newInstruments(meter, tracer)
	if err != nil {
		return nil, err
	}
	stop = func() error { return nil }
	if opts.Store != nil {
		stop, err = watch(meter, opts.Store, cmp.Or(opts.ScanInterval, time.Minute))
		if err != nil {
			return nil, err
		}
	}

	// The second Extend puts it after every other edit, which may add the Usage hook.
	cfg.Extend(func(cfg *lifecycle.Config) { cfg.Extend(in.instrument) })
	return stop, nil
}

func (in *instruments) instrument(cfg *lifecycle.Config) {
	own := *cfg
	cfg.Trace = in.trace(own.Trace)
	cfg.OnEvent = func(e lifecycle.Event) {
		in.count(e)
		if own.OnEvent != nil {
			own.OnEvent(e)
		}
	}
	cfg.OnSweep = func(status lifecycle.SweepStatus) {
		in.gauge(status)
		if own.OnSweep != nil {
			own.OnSweep(status)
		}
	}
	if own.Hooks.Usage != nil { // without one, no runs are kept
		cfg.Hooks.Usage = in.meter(own.Hooks.Usage)
	}
	cfg.Environments = slices.Clone(own.Environments)
	for i, env := range cfg.Environments {
		cfg.Environments[i] = in.wrap(env)
	}
	if own.Lookup != nil {
		cfg.Lookup = func(ctx context.Context, name string) (lifecycle.Environment, error) {
			env, err := own.Lookup(ctx, name)
			return in.wrap(env), err
		}
	}
}

type (
	endFunc   = func(lifecycle.Origin, error)
	traceFunc = func(context.Context, string, binding.Key) (context.Context, endFunc)
	usageHook = func(context.Context, lifecycle.Run) error
)

func (in *instruments) trace(own traceFunc) traceFunc {
	return func(ctx context.Context, operation string, key binding.Key) (context.Context, endFunc) {
		began := time.Now()
		ownEnd := func(lifecycle.Origin, error) {}
		ctx, span := in.tracer.Start(ctx, "sandbind."+operation)
		if span.IsRecording() && key != (binding.Key{}) {
			span.SetAttributes(attribute.String("sandbind.key_hash", key.Hash()))
		}
		if own != nil {
			ctx, ownEnd = own(ctx, operation, key)
		}
		return ctx, func(origin lifecycle.Origin, err error) {
			ownEnd(origin, err)
			if operation == "acquire" {
				outcome := attribute.String("sandbind.outcome", cmp.Or(string(origin), "error"))
				span.SetAttributes(outcome)
				in.acquires.Record(ctx, time.Since(began).Seconds(), metric.WithAttributes(outcome))
			}
			if full, ok := errors.AsType[*lifecycle.QuotaError](err); ok {
				in.refusals.Add(ctx, 1, capLabel(full.Tenant != ""))
			}
			end(span, err)
		}
	}
}

func label(name, value string) metric.MeasurementOption {
	return metric.WithAttributes(attribute.String(name, value))
}

func capLabel(ofTenant bool) metric.MeasurementOption {
	if ofTenant {
		return label("sandbind.cap", "tenant")
	}
	return label("sandbind.cap", "environment")
}

// meter counts a run each time that the hook takes it, which after a crash may be twice.
func (in *instruments) meter(hook usageHook) usageHook {
	return func(ctx context.Context, run lifecycle.Run) error {
		err := hook(ctx, run)
		if err == nil && !run.Open {
			purpose := attribute.String("sandbind.purpose", string(run.Purpose))
			estimated := attribute.Bool("sandbind.estimated", run.Estimated)
			in.runningTime.Add(ctx, run.End.Sub(run.Start).Seconds(), metric.WithAttributes(purpose, estimated))
		}
		return err
	}
}

func end(span trace.Span, err error) {
	if err != nil {
		span.SetAttributes(errorType(err))
		span.SetStatus(codes.Error, errorType(err).Value.AsString())
	}
	span.End()
}

func (in *instruments) count(e lifecycle.Event) {
	ctx := context.Background()
	kind := attribute.String("sandbind.event", string(e.Kind))
	reason := attribute.String("sandbind.reason", string(e.Reason))
	in.events.Add(ctx, 1, metric.WithAttributes(kind, reason))
	switch e.Kind {
	case lifecycle.EventLost:
		in.losses.Add(ctx, 1)
	case lifecycle.EventPoolHit:
		in.poolRequests.Add(ctx, 1, poolLabel(e.Environment), label("sandbind.outcome", "hit"))
	case lifecycle.EventPoolMiss:
		in.poolRequests.Add(ctx, 1, poolLabel(e.Environment), label("sandbind.outcome", "miss"))
	}
}

func poolLabel(environment string) metric.MeasurementOption {
	return label("sandbind.environment", environment)
}

func (in *instruments) gauge(status lifecycle.SweepStatus) {
	ctx := context.Background()
	in.lateness.Record(ctx, status.Late.Seconds())
	in.due.Record(ctx, int64(status.Due))
	in.stalled.Record(ctx, int64(len(status.Stalled)))
}
