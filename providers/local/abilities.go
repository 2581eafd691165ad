package local

import (
	"cmp"
	"context"
	"errors"
	"net"
	"runtime"

	"github.com/sandbind/sandbind/internal/confine"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

func (s *sandbox) As(target any) bool {
	if s.provider.confined() && providerkit.As[providers.NetworkCloser](target, s) {
		return true
	}
	if runtime.GOOS != "linux" { // the others find processes through /proc
		return false
	}
	return providerkit.As[providers.Detacher](target, s) ||
		providerkit.As[providers.PortDialer](target, s) ||
		providerkit.As[providers.Duplex](target, s)
}

func (s *sandbox) OwnLoopback() bool { return s.currentJail().NoNetwork }

func (s *sandbox) StateDir() string { return s.stateDir }

func (s *sandbox) Detach(ctx context.Context, cmd providers.Command) (err error) {
	defer providerkit.Describe(ctx, &err, "local: detach", s.id)
	if cmd.Stdin != nil || cmd.Stdout != nil || cmd.Stderr != nil {
		return providerkit.Invalid("a detached command has no streams")
	}
	command, lock, err := s.admit(ctx, cmd)
	if err != nil {
		return err
	}
	defer lock.Close()
	p := s.provider
	life := confine.Lifetime{
		Present: s.hostDir,
		Absent:  [2]string{p.path(s.id, suspendedFile), p.path(s.id, deletingFile)},
		Lock:    lock,
	}
	if err := s.currentJail().Detach(command, life); err != nil {
		return startFailure(ctx, command, err)
	}
	return nil
}

// DialPort reaches only this sandbox's own servers, even if it shares the host's ports.
func (s *sandbox) DialPort(ctx context.Context, port int) (_ net.Conn, err error) {
	defer providerkit.Describe(ctx, &err, "local: dial port", s.id)
	if err := cmp.Or(providerkit.CheckContext(ctx), providerkit.CheckPort(port)); err != nil {
		return nil, err
	}
	conn, err := s.ports.Dial(ctx, s.currentJail(), port)
	switch {
	case errors.Is(err, confine.ErrPortClosed):
		return nil, cmp.Or(s.checkRunning(ctx), providerkit.Refuse(providers.ErrPortClosed, "port %d", port))
	case err != nil:
		return nil, &providers.Error{Err: err, NoEffect: true}
	}
	return conn, nil
}
