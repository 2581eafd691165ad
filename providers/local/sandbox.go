package local

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/confine"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

type sandbox struct {
	provider *Provider
	id       string
	hostDir  string // the workspace, as this process sees it
	workdir  string // the same, as commands see it
	env      map[string]string
	jail     confine.Jail
}

func newSandbox(p *Provider, id string, meta metadata) *sandbox {
	s := &sandbox{provider: p, id: id, hostDir: p.path(id, workspaceDir), env: meta.Env, jail: p.jail}
	s.workdir = s.hostDir
	if p.confined() {
		s.workdir = "/workspace"
	}
	s.jail.Writable = []confine.Mount{{Host: s.hostDir, Inside: s.workdir}}
	s.jail.NoNetwork = meta.NoNetwork
	return s
}

func (s *sandbox) ID() string      { return s.id }
func (s *sandbox) Workdir() string { return s.workdir }
func (s *sandbox) As(any) bool     { return false }

func (s *sandbox) KeepAlive(ctx context.Context) (err error) {
	defer providerkit.Describe(ctx, &err, "local: keep alive", s.id)
	return s.checkRunning(ctx)
}

func (s *sandbox) checkRunning(ctx context.Context) error {
	state, err := s.provider.state(ctx, s.id)
	if err == nil && state != providers.Running {
		return providerkit.Refuse(providers.ErrNotRunning, "it is %s", state)
	}
	return err
}

func (s *sandbox) Exec(ctx context.Context, cmd providers.Command) (_ providers.Result, err error) {
	defer providerkit.Describe(ctx, &err, "local: exec", s.id)
	dir, err := providerkit.Resolve(s.workdir, cmp.Or(cmd.Dir, "."))
	if err := cmp.Or(cmd.Validate(), err); err != nil {
		return providers.Result{}, err
	}
	if cmd.User != "" {
		return providers.Result{}, providerkit.Refuse(providers.ErrInvalid, "commands cannot run as another user")
	}
	// Lock, then check: a stop either sees the lock or is seen here.
	lock, err := os.Open(s.provider.path(s.id, metadataFile))
	if err == nil {
		defer lock.Close()
		err = lockShared(lock)
	}
	if err := cmp.Or(s.checkRunning(ctx), hostFailure(err)); err != nil {
		return providers.Result{}, err
	}

	var watching sync.WaitGroup
	defer watching.Wait()
	running, kill := context.WithCancelCause(context.WithoutCancel(ctx))
	defer kill(nil)
	watching.Go(func() { s.killWhenStopped(running, kill) })

	env := map[string]string{"PATH": confine.Path, "HOME": s.workdir, "LANG": "C.UTF-8"}
	maps.Copy(env, s.env)
	maps.Copy(env, cmd.Env)
	code, err := s.jail.Run(running, confine.Task{
		Command: confine.Command{Argv: cmd.Argv(), Env: env, Dir: dir},
		Stdin:   cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr, OneStream: providerkit.OneStream(cmd),
		Interrupt: ctx.Done(), GracePeriod: cmd.GracePeriod, Dead: func() { _ = lock.Close() },
	})
	switch {
	case errors.Is(err, confine.ErrNoDir):
		return providers.Result{}, providerkit.Refuse(providers.ErrInvalid, "the directory %q does not exist, or cannot be entered", dir)
	case err != nil:
		return providers.Result{}, cmp.Or(ctx.Err(), err)
	}
	return providers.Result{ExitCode: code}, nil
}

func (s *sandbox) killWhenStopped(ctx context.Context, kill context.CancelCauseFunc) {
	ticker := time.NewTicker(4 * pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if state, err := s.provider.state(ctx, s.id); errors.Is(err, providers.ErrNotFound) || err == nil && state != providers.Running {
			kill(&providers.Error{Kind: providers.ErrNotRunning, Err: errors.New("it was stopped while the command ran")})
		}
	}
}
