package records

import (
	"context"
	"encoding/json"
	"time"
)

const (
	// heartbeatName is the setting that tells when the store was last swept. It is part of the stored format.
	heartbeatName = "swept"
	// heartbeatEvery keeps sweeps from writing it often.
	heartbeatEvery = 5 * time.Minute
	// minGap is the least time without a sweep that counts as a gap.
	minGap = time.Hour
)

type heartbeat struct {
	At time.Time `json:"at"`
	// Interval is the time since the previous heartbeat. It keeps a daily sweep from counting as a gap.
	Interval time.Duration `json:"interval_ns"`
	// ResumedAt is when the last gap ended.
	ResumedAt time.Time `json:"resumed_at"`
}

// next returns the heartbeat of a sweep now. A store that has none may be of any age.
func (h heartbeat) next(now time.Time) heartbeat {
	if h.At.IsZero() {
		return heartbeat{At: now, ResumedAt: now}
	}
	next := heartbeat{At: now, Interval: now.Sub(h.At), ResumedAt: h.ResumedAt}
	if next.Interval > max(minGap, 2*h.Interval) {
		next.ResumedAt = now
	}
	return next
}

func (s *Store) readHeartbeat(ctx context.Context) (h heartbeat, value string, err error) {
	value, err = s.store.Setting(ctx, heartbeatName)
	if json.Unmarshal([]byte(value), &h) != nil {
		h = heartbeat{}
	}
	return h, value, err
}

// NoteSweep records that the store is being swept. If that fails, the gap only seems longer.
func (s *Store) NoteSweep(ctx context.Context) {
	last, value, err := s.readHeartbeat(ctx)
	now := s.Now()
	if err != nil || now.Sub(last.At).Abs() < heartbeatEvery {
		return
	}
	if next, err := json.Marshal(last.next(now)); err == nil {
		_ = s.store.SwapSetting(ctx, heartbeatName, value, string(next))
	}
}

// ResumedAt returns when the last long gap in sweeping ended, which is now if one is still going on.
func (s *Store) ResumedAt(ctx context.Context) (time.Time, error) {
	last, _, err := s.readHeartbeat(ctx)
	return last.next(s.Now()).ResumedAt, err
}
