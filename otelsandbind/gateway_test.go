package otelsandbind_test

import (
	"testing"

	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/sandbind/sandbind/gateway"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/otelsandbind"
)

func TestTheGatewaysDecisionsAreCounted(t *testing.T) {
	reader := metric.NewManualReader()
	opts := &otelsandbind.Options{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))}
	observe := Must(otelsandbind.GatewayObserver(opts))(t)
	observe(gateway.Decision{Verdict: gateway.Allowed, Sent: 3, Received: 40})
	observe(gateway.Decision{Verdict: gateway.Refused})
	Contains(t, collect(t, reader),
		"sandbind.gateway.decisions{sandbind.verdict=refused} 1",
		"sandbind.gateway.bytes{network.io.direction=transmit} 3",
		"sandbind.gateway.bytes{network.io.direction=receive} 40")
}
