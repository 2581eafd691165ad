package repo

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/folders"
	"github.com/sandbind/sandbind/lifecycle"
)

var errNoManager = errors.New("the manager is nil")

// statusUnlessDestroyed fails if the session has been destroyed, and its backups are not yet marked as discarded.
func statusUnlessDestroyed(ctx context.Context, m *lifecycle.Manager, key binding.Key) (lifecycle.Status, error) {
	if m == nil {
		return lifecycle.Status{}, errNoManager
	}
	status, err := m.Status(ctx, key)
	if status.Discard != nil {
		return status, fmt.Errorf("session %v: %w", key, lifecycle.ErrDestroying)
	}
	return status, err
}

// statusIfOpen is statusUnlessDestroyed that also fails for a session that has ended.
func statusIfOpen(ctx context.Context, m *lifecycle.Manager, key binding.Key) (lifecycle.Status, error) {
	status, err := statusUnlessDestroyed(ctx, m, key)
	if isEnded(status) {
		return status, fmt.Errorf("session %v: %w", key, lifecycle.ErrEnded)
	}
	return status, err
}

func isEnded(status lifecycle.Status) bool    { return !status.EndedUntil.IsZero() }
func hasSandbox(status lifecycle.Status) bool { return len(status.Sandboxes) > 0 }

// savedCurrentSandbox returns the current sandbox, or "" if there is none or it has unsaved work.
func savedCurrentSandbox(status lifecycle.Status) binding.Token {
	current, _ := status.Current()
	if current.Unsaved {
		return ""
	}
	return current.Token
}

// rewoundSandbox returns the sandbox from before the last rewind, if that is still kept.
func rewoundSandbox(status lifecycle.Status) (_ binding.Token, found bool) {
	for _, sandbox := range status.Sandboxes {
		if sandbox.State == binding.Retained && sandbox.Reason == binding.ReasonRewound {
			return sandbox.Token, true
		}
	}
	return "", false
}

// liveSession is a session that has a sandbox, or has just had one.
type liveSession struct {
	key binding.Key
	// token is the sandbox whose backups a restore would try first, if any.
	token binding.Token
}

// liveSessions returns a tenant's live sessions by their folders, or every tenant's if tenant is empty. A session
// whose record cannot be read counts as live.
func liveSessions(ctx context.Context, m *lifecycle.Manager, tenant string) (map[string]*liveSession, error) {
	if m == nil {
		return nil, errNoManager
	}
	live := map[string]*liveSession{}
	for status, err := range m.List(ctx, binding.Query{Tenant: tenant}) {
		if key, unreadable := binding.Unreadable(err); unreadable {
			status.Key = key
		} else if err != nil {
			return nil, err
		}
		live[folders.Session(status.Key)] = &liveSession{key: status.Key, token: currentOrLostSandbox(status)}
	}
	return live, nil
}

func currentOrLostSandbox(status lifecycle.Status) binding.Token {
	if current, ok := status.Current(); ok {
		return current.Token
	}
	if status.LastLoss != nil {
		return status.LastLoss.Token
	}
	return ""
}
