package sweep

import (
	"slices"
	"time"
)

func (d *dispatcher) isStalled(environment string) bool {
	_, stalled := d.stalled[environment]
	return stalled
}

func (d *dispatcher) anyLaneStalled(environment string) bool {
	return slices.ContainsFunc([]Kind{Plain, Save, KeepAlive}, func(kind Kind) bool {
		l := d.lanes[Lane{environment, kind}]
		return l != nil && (l.closed || l.unanswered >= stallAfter || l.failed >= stallAfterFailures)
	})
}

// stall gives up on a lane until the next regular scan.
func (d *dispatcher) stall(l *lane, why error) {
	l.close(why)
	d.report(l.Environment, why, 0)
}

// report tells of a stall once. It stands while work is due, and for at least keep.
func (d *dispatcher) report(environment string, why error, keep time.Duration) {
	if environment == "" {
		return
	}
	if !d.isStalled(environment) {
		d.Stalled(environment, why)
	}
	d.stalled[environment] = time.Now().Add(keep)
}

func (d *dispatcher) resume(environment string) {
	delete(d.stalled, environment)
	d.Stalled(environment, nil)
}
