package otelsandbind

import (
	"errors"

	"go.opentelemetry.io/otel/metric"
)

// factory makes instruments, and collects their errors in err.
type factory struct {
	meter metric.Meter
	err   error
}

var inSeconds = metric.WithUnit("s")

func (f *factory) counter(name, description string) metric.Int64Counter {
	instrument, err := f.meter.Int64Counter(name, metric.WithDescription(description))
	f.err = errors.Join(f.err, err)
	return instrument
}

func (f *factory) gauge(name, description string) metric.Int64Gauge {
	instrument, err := f.meter.Int64Gauge(name, metric.WithDescription(description))
	f.err = errors.Join(f.err, err)
	return instrument
}

func (f *factory) observedGauge(name, description string) metric.Int64ObservableGauge {
	instrument, err := f.meter.Int64ObservableGauge(name, metric.WithDescription(description))
	f.err = errors.Join(f.err, err)
	return instrument
}

func (f *factory) secondsCounter(name, description string) metric.Float64Counter {
	instrument, err := f.meter.Float64Counter(name, inSeconds, metric.WithDescription(description))
	f.err = errors.Join(f.err, err)
	return instrument
}

func (f *factory) secondsGauge(name, description string) metric.Float64Gauge {
	instrument, err := f.meter.Float64Gauge(name, inSeconds, metric.WithDescription(description))
	f.err = errors.Join(f.err, err)
	return instrument
}

func (f *factory) observedSeconds(name, description string) metric.Float64ObservableGauge {
	instrument, err := f.meter.Float64ObservableGauge(name, inSeconds, metric.WithDescription(description))
	f.err = errors.Join(f.err, err)
	return instrument
}

func (f *factory) secondsHistogram(name, description string) metric.Float64Histogram {
	buckets := metric.WithExplicitBucketBoundaries(.0001, .001, .005, .025, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300)
	instrument, err := f.meter.Float64Histogram(name, inSeconds, metric.WithDescription(description), buckets)
	f.err = errors.Join(f.err, err)
	return instrument
}
