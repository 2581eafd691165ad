package fake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

// deleteTimeout is how long Delete waits for a sandbox to read as gone.
const deleteTimeout = 30 * time.Second

type provider struct {
	cloud    *Cloud
	identity string
	account  string
}

// with runs do on a sandbox that this account can see, under the lock.
func (p *provider) with(id string, do func(*machine) error) error {
	p.cloud.mu.Lock()
	defer p.cloud.mu.Unlock()
	if m := p.cloud.machines[id]; m != nil && m.account == p.account {
		p.cloud.settle(m)
		if m.goneAt.IsZero() {
			return do(m)
		}
	}
	return &providers.Error{Kind: providers.ErrNotFound, NoEffect: true}
}

func (p *provider) callOn(ctx context.Context, op Op, id string, do func(*machine) error) error {
	return p.call(ctx, op, id, func(Config) error { return p.with(id, do) })
}

func (p *provider) Identity(ctx context.Context) (providers.Identity, error) {
	if err := p.call(ctx, OpIdentity, "", func(Config) error { return nil }); err != nil {
		return providers.Identity{}, err
	}
	return providers.Identity{Kind: "fake", Account: p.identity}, nil
}

func (p *provider) Create(ctx context.Context, spec providers.Spec) (providers.Info, error) {
	var info providers.Info
	err := p.call(ctx, OpCreate, "", func(Config) error {
		if spec.Options != nil {
			return providerkit.Invalid("there are no options, and got %T", spec.Options)
		}
		if err := spec.Validate(); err != nil {
			return err
		}
		labels := map[string]string{}
		maps.Copy(labels, spec.Labels)
		spec.Labels = labels
		spec.Annotations = maps.Clone(spec.Annotations)
		spec.Env = maps.Clone(spec.Env)
		p.cloud.mu.Lock()
		defer p.cloud.mu.Unlock()
		p.cloud.created++
		m := &machine{
			id:        fmt.Sprintf("fake-%08d", p.cloud.created),
			account:   p.account,
			spec:      spec,
			files:     emptyWorkspace(),
			createdAt: time.Now(),
		}
		m.setState(providers.Running)
		p.cloud.machines[m.id] = m
		info = m.info()
		return nil
	})
	return result(info, err)
}

func (p *provider) Inspect(ctx context.Context, id string) (providers.Info, error) {
	var info providers.Info
	err := p.callOn(ctx, OpInspect, id, func(m *machine) error {
		info = m.info()
		return nil
	})
	return result(info, err)
}

func (p *provider) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	err := p.callOn(ctx, OpConnect, id, func(m *machine) error {
		m.activeAt = time.Now()
		return m.switchTo(providers.Running)
	})
	return result[providers.Sandbox](&sandbox{provider: p, id: id}, err)
}

func (p *provider) Suspend(ctx context.Context, id string) error {
	return p.callOn(ctx, OpSuspend, id, func(m *machine) error {
		if p.cloud.cfg.NoSuspend {
			return &providers.Error{Kind: errors.ErrUnsupported, NoEffect: true}
		}
		return m.switchTo(providers.Suspended)
	})
}

func (m *machine) switchTo(state providers.State) error {
	if m.state != providers.Running && m.state != providers.Suspended {
		return providerkit.Refuse(providers.ErrNotRunning, "it is %s", m.state)
	}
	m.setState(state)
	return nil
}

func (p *provider) Delete(ctx context.Context, id string) error {
	return p.call(ctx, OpDelete, id, func(cfg Config) error {
		var left time.Duration
		err := p.with(id, func(m *machine) error {
			if m.deletingAt.IsZero() {
				m.deletingAt = time.Now()
				m.setState(providers.Changing)
			}
			left = cfg.DeleteDelay - time.Since(m.deletingAt)
			p.cloud.settle(m)
			return nil
		})
		if err := cmp.Or(err, wait.Sleep(ctx, min(left, deleteTimeout))); err != nil {
			return err
		}
		if left > deleteTimeout {
			return errors.New("the delete was accepted and has not finished")
		}
		return nil
	})
}

func (p *provider) List(ctx context.Context, labels map[string]string) iter.Seq2[providers.Info, error] {
	return func(yield func(providers.Info, error) bool) {
		after := ""
		for more := true; more; {
			var page []providers.Info
			err := p.call(ctx, OpList, "", func(Config) error {
				page, more = p.page(labels, after)
				return nil
			})
			if err != nil {
				yield(providers.Info{}, err)
				return
			}
			for _, info := range page {
				after = info.ID
				if !yield(info, nil) {
					return
				}
			}
		}
	}
}

func (p *provider) page(labels map[string]string, after string) (page []providers.Info, more bool) {
	c := p.cloud
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.sorted() {
		c.settle(m)
		indexed := time.Since(m.createdAt) >= c.cfg.ListDelay
		dropped := !m.goneAt.IsZero() && time.Since(m.goneAt) >= c.cfg.ListStale
		matches := m.account == p.account && providerkit.HasLabels(m.spec.Labels, labels)
		if m.id <= after || !indexed || dropped || !matches {
			continue
		}
		if len(page) == cmp.Or(c.cfg.PageSize, 100) {
			return page, true
		}
		page = append(page, m.info())
	}
	return page, false
}

// result withholds the value of a call that failed after its effect.
func result[T any](value T, err error) (T, error) {
	if err != nil {
		var zero T
		return zero, err
	}
	return value, nil
}
