package lifecycle

import (
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

var errSavePostponed = errors.New("it has unsaved work, and its save is backing off")

// saveFailed reports whether a save was tried, and did not succeed.
func (s *idleStep) saveFailed() bool { return s.saveErr != nil && s.save != rules.SavePostponed }

func (s *idleStep) reportSaveFailure() { s.m.reportFailure(s.step, s.key, &s.entry, s.saveErr) }

// saveOrObserve saves the sandbox if that is called for, and otherwise observes it if it is to be suspended.
// A failed save after which the sandbox may be running is no error here, and is in s.saveErr.
func (s *idleStep) saveOrObserve(claimed context.Context) (*loss, error) {
	now := s.m.records.Now()
	needsSave := s.m.has.Save && rules.NeedsSave(&s.entry, s.step, now)
	switch {
	case needsSave && (s.forNextTurn || rules.SaveDue(&s.entry, now)):
		return s.connectAndSave(claimed)
	case needsSave:
		s.save = rules.SavePostponed
		s.saveErr = errSavePostponed
	case s.step == StepExpire:
		return nil, nil // The delete observes it.
	}
	seen, err := s.m.remote.Observe(claimed, s.env, &s.entry)
	if err != nil {
		return nil, err
	}
	s.seenRunning = new(!seen.NeedsWake())
	s.m.noteHalt(claimed, s.env, rules.Ref{Key: s.key, Token: s.entry.Token}, seen.Halt)
	s.settleObserved(claimed, seen)
	return lossIn(seen), nil
}

func (s *idleStep) connectAndSave(claimed context.Context) (*loss, error) {
	ctx, cancel := s.m.withOperationTimeout(claimed)
	defer cancel()
	conn, err := s.m.connect(ctx, s.env, s.record, s.entry)
	switch {
	case conn.state == confirmedLost:
		return conn.loss, nil
	case conn.state == recordChanged:
		return nil, s.claim.MarkLost()
	case conn.state == connected:
		err = s.saveConnected(ctx, conn)
	case conn.state == maybeRunning && !s.forNextTurn && !remote.Throttled(err):
		s.save = rules.SaveUnreached
	default:
		return nil, err
	}
	if err != nil && errors.Is(claimed.Err(), context.Canceled) {
		return nil, err
	}
	s.saveErr = err
	return nil, nil
}

// saveConnected runs the Save hook, and sets s.save.
func (s *idleStep) saveConnected(ctx context.Context, conn connection) error {
	if s.forNextTurn && s.entry.Save.Failed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rules.WaitForFailedSave)
		defer cancel()
	}
	stop := conn.handle.KeepRunning(ctx)
	defer stop()
	s.settle(ctx, conn.handle)
	saving := Saving{
		Key:        s.key,
		Token:      s.entry.Token,
		Sandbox:    checkedSandbox{Sandbox: conn.handle.Sandbox, check: s.claim.Check},
		Retained:   s.entry.State == binding.Retained,
		UsedAt:     s.entry.UsedAt,
		Precaution: !s.entry.Save.Needed && !rules.IsUnusedPrewarm(&s.entry),
	}
	err := s.m.callHook(ctx, "Save", func(ctx context.Context) error { return s.m.cfg.Hooks.Save(ctx, saving) })
	if err != nil {
		s.save = rules.SaveHookFailed
		return err
	}
	s.save = rules.Saved
	s.noteConnected(conn)
	return nil
}

// noteConnected notes that the sandbox has just been used, in the run that the connect may have opened.
func (s *idleStep) noteConnected(conn connection) {
	if e := conn.record.Entry(s.entry.Token); e != nil {
		s.entry.Meter.Run = e.Meter.Run
		s.seenRunning = new(true)
	}
}
