package local

import (
	"context"
	"os"

	"github.com/sandbind/sandbind/internal/confine"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
)

// currentJail looks at the network afresh, since another process may have closed it.
func (s *sandbox) currentJail() confine.Jail {
	jail := s.jail
	jail.NoNetwork = s.provider.confined() && s.networkClosed()
	return jail
}

func (s *sandbox) networkClosed() bool {
	return s.blocked || exists(s.provider.path(s.id, closedFile))
}

// CloseNetwork implements [providers.NetworkCloser]. A process cannot be taken off the host's network, so those
// that are running end, as in a suspend.
func (s *sandbox) CloseNetwork(ctx context.Context) (err error) {
	defer providerkit.Describe(ctx, &err, "local: close network", s.id)
	p := s.provider
	if s.networkClosed() {
		return nil
	}
	// Callers take turns, or the second would end what was started once the first had finished.
	folder, err := os.Open(p.path(s.id))
	if err != nil {
		return p.explain(ctx, s.id, err)
	}
	defer folder.Close()
	for !tryLockExclusive(folder) {
		if err := wait.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
	if s.networkClosed() {
		return nil
	}
	if err := s.checkRunning(ctx); err != nil {
		return err
	}
	return p.explain(ctx, s.id, s.markClosed(ctx))
}

// markClosed leaves the mark at a moment when no command runs. If it fails, the sandbox may be left suspended.
func (s *sandbox) markClosed(ctx context.Context) error {
	p := s.provider
	commands, err := os.Open(p.path(s.id, metadataFile))
	if err != nil {
		return err
	}
	defer commands.Close()
	suspended := false
	for !tryLockExclusive(commands) {
		// Each time, since a Connect may have removed it.
		if err := os.WriteFile(p.path(s.id, suspendedFile), nil, 0o600); err != nil {
			return err
		}
		suspended = true
		if err := wait.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
	if err := os.WriteFile(p.path(s.id, closedFile), nil, 0o600); err != nil {
		return err
	}
	if !suspended {
		return nil
	}
	return os.RemoveAll(p.path(s.id, suspendedFile))
}
