package otelsandbind

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandbind/sandbind/toolkit"
)

// otherTool stands for any name that the kit lacks, so that a model cannot add series to a metric.
const otherTool = "_OTHER"

// ToolObserver returns an observer for [toolkit.Config.Observers] that follows OpenTelemetry's conventions for tools.
// Each call gets a span named "execute_tool NAME", and counts in the histogram gen_ai.execute_tool.duration. A result
// with IsError has the error.type "tool_error". Of opts, it uses only the providers.
//
// Set the observer's Content to put each call's arguments and result on its span.
func ToolObserver(opts *Options) (toolkit.Observer, error) {
	opts = cmp.Or(opts, &Options{})
	f := &factory{meter: cmp.Or(opts.MeterProvider, otel.GetMeterProvider()).Meter(scope)}
	in := toolInstruments{
		tracer:   cmp.Or(opts.TracerProvider, otel.GetTracerProvider()).Tracer(scope),
		duration: f.secondsHistogram("gen_ai.execute_tool.duration", "Time that a tool's call took"),
	}
	return toolkit.Observer{Begin: in.begin}, f.err
}

type toolInstruments struct {
	tracer   trace.Tracer
	duration metric.Float64Histogram
}

func (in toolInstruments) begin(ctx context.Context, call toolkit.CallInfo) (context.Context, func(toolkit.Outcome)) {
	began := time.Now()
	name := cmp.Or(call.Tool, otherTool)
	labels := []attribute.KeyValue{
		attribute.String("gen_ai.operation.name", "execute_tool"),
		attribute.String("gen_ai.tool.name", name),
		attribute.String("gen_ai.tool.type", "function"),
	}
	ctx, span := in.tracer.Start(ctx, "execute_tool "+name, trace.WithAttributes(labels...))
	setText(span, "sandbind.key_hash", call.Key.Hash())
	setText(span, "gen_ai.tool.call.id", fmt.Sprintf("%.128s", call.ID))
	setText(span, "gen_ai.tool.call.arguments", fmt.Sprintf("%.65536s", call.Arguments))

	return ctx, func(outcome toolkit.Outcome) {
		setText(span, "gen_ai.tool.call.result", outcome.Text)
		if outcome.Remembered {
			span.SetAttributes(attribute.Bool("sandbind.remembered", true))
		}
		if outcome.Err != nil || outcome.IsError {
			failure := toolErrorType(outcome.Err)
			labels = append(labels, failure)
			span.SetAttributes(failure)
			span.SetStatus(codes.Error, failure.Value.AsString())
		}
		in.duration.Record(ctx, time.Since(began).Seconds(), metric.WithAttributes(labels...))
		span.End()
	}
}

// toolErrorType takes nil for a result with IsError.
func toolErrorType(err error) attribute.KeyValue {
	if err == nil {
		return attribute.String("error.type", "tool_error")
	}
	return errorType(err)
}

// setText sets an attribute, unless it is empty. An exporter would refuse one that is not UTF-8.
func setText(span trace.Span, name, text string) {
	if text != "" {
		span.SetAttributes(attribute.String(name, strings.ToValidUTF8(text, "\uFFFD")))
	}
}
