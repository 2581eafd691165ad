package otelsandbind_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/otelsandbind"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

func collect(t *testing.T, reader metric.Reader) (text string) {
	var data metricdata.ResourceMetrics
	OK(t, reader.Collect(t.Context(), &data))
	for _, m := range data.ScopeMetrics[0].Metrics {
		add := func(labels attribute.Set, value any) {
			text += fmt.Sprintf("%s{%s} %v\n", m.Name, labels.Encoded(attribute.DefaultEncoder()), value)
		}
		switch series := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range series.DataPoints {
				add(p.Attributes, p.Value)
			}
		case metricdata.Sum[float64]:
			add(series.DataPoints[0].Attributes, series.DataPoints[0].Value)
		case metricdata.Gauge[int64]:
			for _, p := range series.DataPoints {
				add(p.Attributes, p.Value)
			}
		case metricdata.Gauge[float64]:
			add(series.DataPoints[0].Attributes, series.DataPoints[0].Value)
		case metricdata.Histogram[float64]:
			for _, p := range series.DataPoints {
				add(p.Attributes, p.Sum)
			}
		}
	}
	return text
}

func TestMetricsAndSpans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		key := binding.Key{Tenant: "private-tenant", Session: "private-session"}
		store := memstore.New()
		cloud := fake.New(fake.Config{})
		reader := metric.NewManualReader()
		spans := tracetest.NewSpanRecorder()
		heard := 0
		cfg := lifecycle.Config{
			Namespace:          "app",
			DefaultEnvironment: "private-env",
			Logger:             slog.New(slog.DiscardHandler),
			OnEvent:            func(lifecycle.Event) { heard++ },
			Lookup: func(context.Context, string) (lifecycle.Environment, error) {
				return lifecycle.Environment{Provider: cloud.Provider("a")}, nil
			},
		}
		stop := Must(otelsandbind.Attach(&cfg, &otelsandbind.Options{
			Store:          store,
			MeterProvider:  metric.NewMeterProvider(metric.WithReader(reader)),
			TracerProvider: trace.NewTracerProvider(trace.WithSpanProcessor(spans)),
		}))(t)
		m := Must(lifecycle.New(ctx, store, cfg))(t)
		lease := Must(m.Acquire(ctx, key))(t)
		cloud.Remove(lease.ID())
		Is(t, Err(lease.Run(ctx, "true")), providers.ErrNotFound)
		lease.Release()
		Must(m.Acquire(ctx, key))(t).Release()
		cloud.Inject(fake.Fault{Op: fake.OpDelete, Err: providers.ErrUnavailable})
		Is(t, m.End(ctx, key), lifecycle.ErrPending)
		Is(t, Err(m.Acquire(ctx, key)), lifecycle.ErrEnded)
		OK(t, m.Close(ctx))
		time.Sleep(time.Minute)

		seen := collect(t, reader)
		for _, span := range spans.Ended() {
			seen += fmt.Sprintln(span.Name(), span.Parent().IsValid(), span.Status().Description, span.Attributes())
		}
		Contains(
			t,
			seen,
			"sandbind.acquire.duration{sandbind.outcome=replaced} 2.0",
			"sandbind.acquire.duration{sandbind.outcome=error} 0\n",
			"sandbind.losses{} 1\n",
			"sandbind.provider.errors{error.type=unavailable,sandbind.operation=delete} 1\n",
			"sandbind.sandboxes{sandbind.state=deleting} 1\n",
			"sandbind.sandboxes{sandbind.state=ready} 0\n",
			"sandbind.pending_delete.age{} 62",
			"sandbind.provider.create true",
			"sandbind.end false pending",
		)
		Equal(t, "a name is revealed", strings.Contains(seen, "private"), false)
		Equal(t, "the host's own listener was kept", heard > 0, true)
		OK(t, stop())
	})
}

func TestCapsAndUsage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		store := memstore.New()
		reader := metric.NewManualReader()
		first := binding.Key{Tenant: "private", Session: "1"}
		second := binding.Key{Tenant: "private", Session: "2"}
		cfg := lifecycle.Config{
			Namespace: "app",
			Environments: []lifecycle.Environment{
				{Name: "private", MaxRunning: 5, Provider: fake.New(fake.Config{}).Provider("a")},
			},
			Limits: func(context.Context, string) (lifecycle.Limits, error) {
				return lifecycle.Limits{MaxRunning: 1}, nil
			},
		}
		opts := &otelsandbind.Options{Store: store, MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))}
		stop := Must(otelsandbind.Attach(&cfg, opts))(t)
		// What is set or attached afterwards is instrumented too.
		cfg.OnEvent = func(lifecycle.Event) {}
		cfg.Extend(func(cfg *lifecycle.Config) {
			cfg.Hooks.Usage = func(context.Context, lifecycle.Run) error { return nil }
		})
		m := Must(lifecycle.New(ctx, store, cfg))(t)
		lease := Must(m.Acquire(ctx, first))(t)
		Is(t, Err(m.Acquire(ctx, second)), lifecycle.ErrQuota)
		time.Sleep(time.Minute)
		Must(m.Interrupt(ctx, first))(t)
		lease.Release()
		OK(t, m.Suspend(ctx, first))
		Must(m.Acquire(ctx, second))(t).Release()
		OK(t, m.Shutdown(ctx))
		Contains(
			t,
			collect(t, reader),
			"cap.refusals{sandbind.cap=tenant} 1\n",
			"cap.used{sandbind.cap=environment} 1\n",
			"cap.full{sandbind.cap=tenant} 1\n",
			"cap.full{sandbind.cap=environment} 0\n",
			"running.time{sandbind.estimated=false,sandbind.purpose=user} 60",
			"usage.waiting{} 0\n",
			"sandbind.event=interrupted",
		)
		OK(t, stop())
	})
}

func TestPools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		store := memstore.New()
		reader := metric.NewManualReader()
		cfg := lifecycle.Config{Namespace: "app", Environments: []lifecycle.Environment{
			{Name: "eu", Pool: lifecycle.Pool{Size: 3}, Provider: fake.New(fake.Config{}).Provider("a")},
		}}
		opts := &otelsandbind.Options{Store: store, MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))}
		stop := Must(otelsandbind.Attach(&cfg, opts))(t)
		m := Must(lifecycle.New(ctx, store, cfg))(t)
		Must(m.Acquire(ctx, binding.Key{Tenant: "acme", Session: "1"}))(t).Release()
		go m.Run(ctx)
		synctest.Wait()
		Must(m.Acquire(ctx, binding.Key{Tenant: "acme", Session: "2"}))(t).Release()
		OK(t, m.Shutdown(ctx))
		Contains(
			t,
			collect(t, reader),
			"pool.size{sandbind.environment=eu} 3\n",
			"pool.ready{sandbind.environment=eu} 2\n",
			"pool.requests{sandbind.environment=eu,sandbind.outcome=hit} 1\n",
			"pool.requests{sandbind.environment=eu,sandbind.outcome=miss} 1\n",
		)
		OK(t, stop())
	})
}

func ExampleAttach() {
	ctx, spans := context.Background(), tracetest.NewSpanRecorder()
	cfg := lifecycle.Config{
		Namespace:    "app",
		Environments: []lifecycle.Environment{{Name: "default", Provider: fake.New(fake.Config{}).Provider("a")}},
	}
	opts := &otelsandbind.Options{TracerProvider: trace.NewTracerProvider(trace.WithSpanProcessor(spans))}
	stop, _ := otelsandbind.Attach(&cfg, opts)
	defer stop() //nolint:errcheck // an example

	m, _ := lifecycle.New(ctx, memstore.New(), cfg)
	defer m.Close(ctx)
	lease, _ := m.Acquire(ctx, binding.Key{Tenant: "acme", Session: "chat-42"})
	lease.Release()
	var names []string
	for _, span := range spans.Ended() {
		names = append(names, span.Name())
	}
	slices.Sort(names) // the inspect and the connect run side by side
	fmt.Println(strings.Join(names, "\n"))
	// Output:
	// sandbind.acquire
	// sandbind.provider.connect
	// sandbind.provider.create
	// sandbind.provider.identity
	// sandbind.provider.inspect
}

func TestStalledSweepShowsInTheMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		store := memstore.New()
		reader := metric.NewManualReader()
		OK(t, store.Put(ctx, Record(binding.Key{Tenant: "acme", Session: "chat"}), "")) // due in an hour
		cfg := lifecycle.Config{
			Namespace: "app", Logger: slog.New(slog.DiscardHandler),
			Lookup: func(context.Context, string) (lifecycle.Environment, error) {
				return lifecycle.Environment{}, io.EOF
			},
		}
		opts := &otelsandbind.Options{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))}
		Must(otelsandbind.Attach(&cfg, opts))(t)
		m := Must(lifecycle.New(ctx, store, cfg))(t)
		time.Sleep(2 * time.Hour)
		go m.Run(ctx)
		time.Sleep(40 * time.Second)
		OK(t, m.Close(ctx))
		Contains(
			t,
			collect(t, reader),
			"sandbind.sweep.lateness{} 36",
			"sandbind.sweep.due{} 1\n",
			"sandbind.sweep.stalled{} 1\n",
			"sandbind.event=stalled",
		)
	})
}
