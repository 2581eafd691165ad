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
	stateDir string // as commands see it
	env      map[string]string
	ports    confine.Ports
	blocked  bool         // by its spec
	jail     confine.Jail // without its network: see currentJail
}

func newSandbox(p *Provider, id string, meta metadata) *sandbox {
	s := &sandbox{provider: p, id: id, hostDir: p.path(id, workspaceDir), env: meta.Env, jail: p.jail}
	s.workdir = s.hostDir
	s.stateDir = p.path(id, stateDir)
	if p.confined() {
		s.workdir = "/workspace"
		s.stateDir = "/var/tmp"
	}
	s.jail.Writable = []confine.Mount{
		{Host: s.hostDir, Inside: s.workdir},
		{Host: p.path(id, stateDir), Inside: s.stateDir},
	}
	s.jail.StartLock = p.path(id)
	s.blocked = meta.NoNetwork
	return s
}

func (s *sandbox) ID() string      { return s.id }
func (s *sandbox) Workdir() string { return s.workdir }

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
	command, lock, err := s.admit(ctx, cmd)
	if err != nil {
		return providers.Result{}, err
	}
	defer lock.Close()

	var watching sync.WaitGroup
	defer watching.Wait()
	running, kill := context.WithCancelCause(context.WithoutCancel(ctx))
	defer kill(nil)
	watching.Go(func() { s.killWhenStopped(running, kill) })

	code, err := s.currentJail().Run(running, confine.Task{
		Command:     command,
		Stdin:       cmd.Stdin,
		Stdout:      cmd.Stdout,
		Stderr:      cmd.Stderr,
		OneStream:   providerkit.OneStream(cmd),
		Interrupt:   ctx.Done(),
		GracePeriod: cmd.GracePeriod,
		Dead:        func() { _ = lock.Close() },
	})
	if err != nil {
		return providers.Result{}, startFailure(ctx, command, err)
	}
	return providers.Result{ExitCode: code}, nil
}

// admit checks a command, and returns it with the lock that a stop waits for.
func (s *sandbox) admit(ctx context.Context, cmd providers.Command) (c confine.Command, lock *os.File, _ error) {
	dir, err := providerkit.Resolve(s.workdir, cmp.Or(cmd.Dir, "."))
	if err := cmp.Or(cmd.Validate(), err); err != nil {
		return c, nil, err
	}
	if cmd.User != "" {
		return c, nil, providerkit.Invalid("commands cannot run as another user")
	}
	// Lock, then check: a stop either sees the lock or is seen here.
	lock, err = os.Open(s.provider.path(s.id, metadataFile))
	if err == nil {
		err = lockShared(lock)
	}
	if err := cmp.Or(s.checkRunning(ctx), hostFailure(err)); err != nil {
		_ = lock.Close() // harmless if it is nil
		return c, nil, err
	}
	env := map[string]string{"PATH": confine.Path, "HOME": s.workdir, "LANG": "C.UTF-8"}
	if s.provider.confined() { // The system is read-only, so pip installs in the home.
		env["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
	}
	maps.Copy(env, s.env)
	maps.Copy(env, cmd.Env)
	return confine.Command{Argv: cmd.Argv(), Env: env, Dir: dir}, lock, nil
}

func startFailure(ctx context.Context, c confine.Command, err error) error {
	if errors.Is(err, confine.ErrNoDir) {
		return providerkit.Invalid("the directory %q does not exist, or cannot be entered", c.Dir)
	}
	return cmp.Or(ctx.Err(), err)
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
		state, err := s.provider.state(ctx, s.id)
		stopped := err == nil && state != providers.Running
		if stopped || errors.Is(err, providers.ErrNotFound) {
			detail := errors.New("it was stopped while the command ran")
			kill(&providers.Error{Kind: providers.ErrNotRunning, Err: detail})
		}
	}
}
