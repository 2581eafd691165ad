package fake

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

const workdir = "/workspace"

type sandbox struct {
	provider *provider
	id       string
}

func (s *sandbox) ID() string      { return s.id }
func (s *sandbox) Workdir() string { return workdir }

func (s *sandbox) As(target any) bool {
	switch ability := target.(type) {
	case *providerkit.InMemory:
		*ability = s
	case *providers.NetworkCloser:
		*ability = s
	default:
		return false
	}
	return true
}

func (s *sandbox) CloseNetwork(ctx context.Context) error {
	return s.provider.call(ctx, OpCloseNetwork, s.id, func(Config) error {
		return s.running(func(m *machine) error {
			m.spec.Network.Open = false
			return nil
		})
	})
}

// running runs do under the lock, if the sandbox is running.
func (s *sandbox) running(do func(*machine) error) error {
	return s.provider.with(s.id, func(m *machine) error {
		if m.state != providers.Running {
			return providerkit.Refuse(providers.ErrNotRunning, "it is %s", m.state)
		}
		return do(m)
	})
}

func (s *sandbox) KeepAlive(ctx context.Context) error {
	return s.provider.call(ctx, OpKeepAlive, s.id, func(Config) error {
		return s.running(func(m *machine) error {
			m.activeAt = time.Now()
			return nil
		})
	})
}

func (s *sandbox) Exec(ctx context.Context, cmd providers.Command) (providers.Result, error) {
	var ended providers.Result
	err := s.provider.call(ctx, OpExec, s.id, func(cfg Config) error {
		if err := cmd.Validate(); err != nil {
			return err
		}
		var alive context.Context
		env := map[string]string{}
		err := s.running(func(m *machine) error {
			alive = m.running
			maps.Copy(env, m.spec.Env)
			maps.Copy(env, cmd.Env)
			dir, err := providerkit.Resolve(workdir, cmp.Or(cmd.Dir, "."))
			if err == nil && !m.files[dir].mode.IsDir() {
				return providerkit.Invalid("the directory %q does not exist", dir)
			}
			return err
		})
		if err != nil || cfg.Exec == nil {
			return err
		}
		cmd.Env = env
		cmd.Stdout = providerkit.OrDiscard(cmd.Stdout)
		cmd.Stderr = providerkit.OrDiscard(cmd.Stderr)
		if cmd.Stdin == nil {
			cmd.Stdin = strings.NewReader("")
		}
		running, kill := context.WithCancel(ctx)
		defer kill()
		unwatch := context.AfterFunc(alive, kill)
		defer unwatch()
		ended.ExitCode = cfg.Exec(running, s, cmd)
		if s.running(func(*machine) error { return alive.Err() }) != nil {
			return cmp.Or[error](ctx.Err(), errStopped())
		}
		return ctx.Err()
	})
	return result(ended, err)
}

func errStopped() error {
	return &providers.Error{Kind: providers.ErrNotRunning, Err: errors.New("it stopped during the call")}
}
