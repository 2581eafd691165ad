// Package local runs sandboxes as real processes and files on this machine, for use with no account.
// Several processes may share one folder of sandboxes.
//
// Commands are confined with bubblewrap: they see the system's programs read-only, a private /tmp that lasts
// for one command, the workspace at /workspace and a lasting /var/tmp, and they inherit no variable from the
// host. A sandbox's commands share a loopback, and have no other network. With [providers.Network.Open] they
// have the host's instead, its loopback included. Nothing limits their CPU, memory or disk. A process ends
// with the command that started it, unless it was started as a [providers.Detacher] does, on Linux. There is
// no idle timer.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"regexp"

	"github.com/sandbind/sandbind/internal/confine"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
)

// ErrNoConfinement means that there is no working bubblewrap, and [Config.Unconfined] is not set.
var ErrNoConfinement = errors.New("commands cannot be confined")

// Config sets up a [Provider].
type Config struct {
	// Dir holds one folder for each sandbox, named for its ID. It is required, and is made if missing.
	Dir string
	// Unconfined runs commands without bubblewrap, with all the rights of this process and its network.
	// Use it only for commands that you trust.
	Unconfined bool
	// Hide lists folders to keep from commands even if they lie under /usr, such as the store's.
	// Dir and the user's home are always hidden, and so is everything outside the system's folders.
	Hide []string
}

// Provider is a [providers.Provider] on this machine. Make one with [New].
type Provider struct {
	dir     string
	account string
	jail    confine.Jail
}

var _ providers.Provider = (*Provider)(nil)

// New returns a provider that keeps its sandboxes in cfg.Dir.
func New(ctx context.Context, cfg Config) (*Provider, error) {
	if !confine.Supported {
		return nil, fmt.Errorf("local: %w: the local provider needs a Unix system", errors.ErrUnsupported)
	}
	if cfg.Dir == "" {
		return nil, errors.New("local: Config.Dir is required")
	}
	p := &Provider{}
	var err error
	if !cfg.Unconfined {
		p.jail.Bubblewrap, err = confine.Find(ctx)
		if err != nil {
			return nil, fmt.Errorf("local: %w: %w", ErrNoConfinement, err)
		}
	}
	if err := p.openDir(cfg.Dir); err != nil {
		return nil, fmt.Errorf("local: %w", err)
	}
	p.jail.Hidden = append([]string{p.dir}, cfg.Hide...)
	if home, err := os.UserHomeDir(); err == nil {
		p.jail.Hidden = append(p.jail.Hidden, home)
	}
	return p, nil
}

// IsOffline implements [providers.Offline].
func (p *Provider) IsOffline(spec providers.Spec) bool { return p.confined() && !spec.Network.Open }

// Identity implements [providers.Provider]. The account is a random name kept in the folder, so a
// folder that was moved is the same account, and an empty one in its place is another.
func (p *Provider) Identity(ctx context.Context) (providers.Identity, error) {
	return providers.Identity{Kind: "local", Account: p.account}, providerkit.CheckContext(ctx)
}

// Create implements [providers.Provider]. It refuses templates, options and allow lists, and when
// unconfined it refuses to block the network.
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (_ providers.Info, err error) {
	defer providerkit.Describe(ctx, &err, "local: create", "")
	if err := cmp.Or(providerkit.CheckContext(ctx), spec.Validate(), p.checkSupported(spec), p.checkDir()); err != nil {
		return providers.Info{}, err
	}
	id := "local-" + random.Hex(10)
	meta := metadata{Labels: spec.Labels, Annotations: spec.Annotations, Env: spec.Env, NoNetwork: spec.Network.Block}
	if err := p.makeFolder(id, meta, !spec.Network.Open); err != nil {
		return providers.Info{}, err
	}
	return p.Inspect(context.WithoutCancel(ctx), id)
}

// checkSupported refuses a spec that this provider cannot honour.
func (p *Provider) checkSupported(spec providers.Spec) error {
	switch {
	case spec.Template != "":
		return providerkit.Invalid("there are no templates")
	case spec.Options != nil:
		return providerkit.Invalid("there are no options, and got %T", spec.Options)
	case len(spec.Network.Allow) > 0:
		return providerkit.Invalid("the network can be open or blocked, but not filtered")
	case spec.Network.Block && !p.confined():
		return providerkit.Invalid("the network cannot be blocked when unconfined")
	}
	return nil
}

func (p *Provider) confined() bool { return p.jail.Bubblewrap != "" }

// Inspect implements [providers.Provider].
func (p *Provider) Inspect(ctx context.Context, id string) (_ providers.Info, err error) {
	defer providerkit.Describe(ctx, &err, "local: inspect", id)
	meta, state, err := p.load(ctx, id)
	if err != nil {
		return providers.Info{}, err
	}
	return providers.Info{ID: id, State: state, Labels: meta.Labels, Annotations: meta.Annotations}, nil
}

// Connect implements [providers.Provider].
func (p *Provider) Connect(ctx context.Context, id string) (_ providers.Sandbox, err error) {
	defer providerkit.Describe(ctx, &err, "local: connect", id)
	meta, state, err := p.load(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case state == providers.Changing || state == providers.Lost:
		return nil, providerkit.Refuse(providers.ErrNotRunning, "its files are gone or going")
	case meta.NoNetwork && !p.confined():
		return nil, providerkit.Invalid("its network is blocked, which needs confinement")
	}
	if err := os.Remove(p.path(id, suspendedFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, hostFailure(err)
	}
	if err := os.Mkdir(p.path(id, stateDir), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, p.explain(ctx, id, err)
	}
	return newSandbox(p, id, meta), nil
}

// Suspend implements [providers.Provider]. It kills the sandbox's commands, in any process.
func (p *Provider) Suspend(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "local: suspend", id)
	return p.stop(ctx, id, suspendedFile)
}

// Delete implements [providers.Provider].
func (p *Provider) Delete(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "local: delete", id)
	if err := p.stop(ctx, id, deletingFile); err != nil {
		return err
	}
	return hostFailure(p.removeFolder(id))
}

var idPattern = regexp.MustCompile(`^local-[0-9a-f]{20}$`)

// List implements [providers.Provider].
func (p *Provider) List(ctx context.Context, labels map[string]string) iter.Seq2[providers.Info, error] {
	return func(yield func(providers.Info, error) bool) {
		entries, err := os.ReadDir(p.dir)
		if err = cmp.Or(providerkit.CheckContext(ctx), hostFailure(err), p.checkDir()); err != nil {
			providerkit.Describe(ctx, &err, "local: list", "")
			yield(providers.Info{}, err)
			return
		}
		for _, entry := range entries {
			info, err := p.Inspect(ctx, entry.Name())
			filteredOut := err == nil && !providerkit.HasLabels(info.Labels, labels)
			if filteredOut || errors.Is(err, providers.ErrNotFound) {
				continue
			}
			if !yield(info, err) || err != nil {
				return
			}
		}
	}
}

func (p *Provider) path(elements ...string) string {
	return filepath.Join(append([]string{p.dir}, elements...)...)
}

// hostFailure reports a problem with the provider's own files. It drops the error's type, which a
// caller would take to be about a file in the sandbox.
func hostFailure(err error) error {
	if err == nil {
		return nil
	}
	return &providers.Error{Err: errors.New(err.Error())}
}
