package otelsandbind_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/otelsandbind"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/toolkit"
)

// observeCalls makes four calls, and returns their metrics and spans.
func observeCalls(t *testing.T, content bool) string {
	ctx := t.Context()
	reader := metric.NewManualReader()
	spans := tracetest.NewSpanRecorder()
	observer := Must(otelsandbind.ToolObserver(&otelsandbind.Options{
		MeterProvider:  metric.NewMeterProvider(metric.WithReader(reader)),
		TracerProvider: trace.NewTracerProvider(trace.WithSpanProcessor(spans)),
	}))(t)
	observer.Content = content
	lookUp := toolkit.CustomTool{
		Tool: toolkit.Tool{Name: "look_up"},
		Run: func(_ context.Context, _ *lifecycle.Lease, call toolkit.Call) (toolkit.Result, error) {
			time.Sleep(2 * time.Second)
			if call.ID == "down" {
				return toolkit.Result{}, fmt.Errorf("private cause: %w", providers.ErrUnavailable)
			}
			return toolkit.Result{Text: "private answer", IsError: call.ID == "wrong"}, nil
		},
	}
	cfg := toolkit.Config{Custom: []toolkit.CustomTool{lookUp}, Observers: []toolkit.Observer{observer}}
	kit := Must(toolkit.New(cfg))(t)

	environment := lifecycle.Environment{Name: "main", Provider: fake.New(fake.Config{}).Provider("a")}
	managed := lifecycle.Config{Namespace: "app", Environments: []lifecycle.Environment{environment}}
	m := Must(lifecycle.New(ctx, memstore.New(), managed))(t)
	defer m.Close(ctx)
	lease := Must(m.Acquire(ctx, binding.Key{Tenant: "private-tenant", Session: "private-session"}))(t)
	defer lease.Release()

	arguments := []byte(`{"query": "private question"}`)
	Must(kit.Call(ctx, lease, toolkit.Call{ID: "fine", Name: "look_up", Arguments: arguments}))(t)
	Must(kit.Call(ctx, lease, toolkit.Call{ID: "wrong", Name: "look_up"}))(t)
	Must(kit.Call(ctx, lease, toolkit.Call{Name: "private_invention"}))(t)
	Is(t, Err(kit.Call(ctx, lease, toolkit.Call{ID: "down", Name: "look_up"})), providers.ErrUnavailable)

	seen := collect(t, reader)
	for _, span := range spans.Ended() {
		seen += fmt.Sprintf("%s, %v:", span.Name(), span.Status().Code)
		for _, a := range span.Attributes() {
			seen += fmt.Sprintf(" %s=%s", a.Key, a.Value.AsString())
		}
		seen += "\n"
	}
	return seen
}

func TestEachToolCallHasASpanAndAMetric(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const labels = "gen_ai.operation.name=execute_tool,gen_ai.tool.name=look_up,gen_ai.tool.type=function"
		seen := observeCalls(t, false)
		Contains(t, seen,
			"gen_ai.execute_tool.duration{"+labels+"} 2\n",
			"gen_ai.execute_tool.duration{error.type=tool_error,"+labels+"} 2\n",
			"gen_ai.execute_tool.duration{error.type=unavailable,"+labels+"} 2\n",
			"execute_tool look_up, Unset: gen_ai.operation.name=execute_tool",
			"gen_ai.tool.call.id=fine\n",
			"execute_tool _OTHER, Error:",
		)
		Equal(t, "whether anything private is in "+seen, strings.Contains(seen, "private"), false)

		Contains(t, observeCalls(t, true),
			`gen_ai.tool.call.arguments={"query": "private question"}`,
			"gen_ai.tool.call.result=private answer",
		)
	})
}
