package otelsandbind

import (
	"cmp"
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sandbind/sandbind/gateway"
)

// GatewayObserver returns a function for [gateway.Config.OnDecision], which counts decisions and their bytes. No metric
// names a host, since the sandbox chooses those. Of opts, it uses only the MeterProvider.
func GatewayObserver(opts *Options) (func(gateway.Decision), error) {
	opts = cmp.Or(opts, &Options{})
	f := &factory{meter: cmp.Or(opts.MeterProvider, otel.GetMeterProvider()).Meter(scope)}
	decisions := f.counter("sandbind.gateway.decisions", "Requests and tunnels that the gateway has decided on")
	bytes := f.counter("sandbind.gateway.bytes", "Bytes that have passed through the gateway")
	direction := func(name string) metric.AddOption {
		return metric.WithAttributes(attribute.String("network.io.direction", name))
	}
	return func(d gateway.Decision) {
		ctx := context.Background()
		decisions.Add(ctx, 1, metric.WithAttributes(attribute.String("sandbind.verdict", string(d.Verdict))))
		bytes.Add(ctx, d.Sent, direction("transmit"))
		bytes.Add(ctx, d.Received, direction("receive"))
	}, f.err
}
