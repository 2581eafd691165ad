package repo

import (
	"context"
	"time"

	"github.com/sandbind/sandbind/internal/calllog"
)

// eraseCalls deletes the session's log of tool calls, for the turns that began no later than a time.
func (s *session) eraseCalls(ctx context.Context, until time.Time) error {
	for _, name := range s.names {
		if beganAt, ok := calllog.BeganAt(name); ok && !beganAt.After(until) {
			if err := s.delete(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}
