package sandbind

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
)

// Tools returns the definitions to give a session's model. It makes and wakes no sandbox.
//
// They tell which Python, packages and programs the session's environment has, once any replica has made a sandbox
// there. Until then they claim none.
func (c *Client) Tools(ctx context.Context, key Key) ([]toolkit.Tool, error) {
	return c.tools(ctx, key, func(ctx context.Context) (*offer, error) { return c.offerFor(ctx, key) })
}

func (c *Client) tools(
	ctx context.Context, key Key, getOffer func(context.Context) (*offer, error),
) (tools []toolkit.Tool, err error) {
	err = c.do(ctx, func(ctx context.Context) error {
		found, err := c.inventoryFor(ctx, key)
		if err != nil {
			return err
		}
		o, err := getOffer(ctx)
		if err != nil {
			return err
		}
		var network toolkit.Additions
		if c.gateway != nil {
			network, err = c.gateway.Describe(ctx, key)
			if err != nil {
				return err
			}
		}
		kit, err := o.kit.Describing(found).With(c.describeInputs(key, o.inputs), network)
		if err == nil {
			tools = kit.Tools()
		}
		return err
	})
	return tools, err
}

// inventoryFor returns what is known of the sandbox that a session's next turn will get.
func (c *Client) inventoryFor(ctx context.Context, key Key) (toolkit.Inventory, error) {
	status, err := c.manager.Status(ctx, key)
	current, hasSandbox := status.Current()
	if err != nil || current.Outdated && c.cfg.KeepOutdated {
		return toolkit.Inventory{}, err
	}
	environment := current.Environment
	if !hasSandbox {
		environment, err = c.cfg.environmentFor(ctx, key)
		if err != nil {
			return toolkit.Inventory{}, err
		}
	}
	return c.inventories.get(ctx, cmp.Or(environment, c.cfg.Environment))
}

// examineEvery is how often a client looks again at what an environment's new sandboxes have.
const examineEvery = time.Hour

// inventories keeps what each environment's sandboxes have in the store's settings. It looks only at new sandboxes, in
// which no user's code has run.
type inventories struct {
	client       *Client
	environments map[string]lifecycle.Environment

	mu         sync.Mutex
	examinedAt map[string]time.Time
}

// storedInventory is a setting's value.
type storedInventory struct {
	// Of is a digest of the environment's settings at the time.
	Of string `json:"of"`
	toolkit.Inventory
}

func newInventories(c *Client, environments []lifecycle.Environment) *inventories {
	i := &inventories{client: c, environments: map[string]lifecycle.Environment{}, examinedAt: map[string]time.Time{}}
	for _, env := range environments {
		i.environments[env.Name] = env
	}
	return i
}

// digest leaves out the spec's variables and options, which may hold a secret.
func (i *inventories) digest(environment string) string {
	env := i.environments[environment]
	program := i.client.cfg.Tools.PythonProgram
	described := fmt.Sprintf(
		"%T %q %v %d %q",
		env.Provider,
		env.Spec.Template,
		env.Spec.Network,
		env.Generation,
		program,
	)
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(described)))
}

func (i *inventories) get(ctx context.Context, environment string) (toolkit.Inventory, error) {
	value, err := i.client.cfg.Store.Setting(ctx, settings.InventoryName(environment))
	if err != nil {
		return toolkit.Inventory{}, err
	}
	var stored storedInventory
	if json.Unmarshal([]byte(value), &stored) != nil || stored.Of != i.digest(environment) {
		stored = storedInventory{}
	}
	env := i.environments[environment]
	if provider, ok := env.Provider.(providers.Offline); ok {
		stored.Offline = provider.IsOffline(env.Spec)
	}
	stored.Offline = stored.Offline || env.Spec.Network.Block
	return stored.Inventory, nil
}

// addHook has new sandboxes examined, after the host's own Warm hook.
func (i *inventories) addHook(cfg *lifecycle.Config) {
	host := cfg.Hooks.Warm
	cfg.Hooks.Warm = func(ctx context.Context, w lifecycle.Warming) error {
		if host != nil {
			if err := host(ctx, w); err != nil {
				return err
			}
		}
		if i.environments[w.Environment].Pool.Size > 0 {
			_ = toolkit.Warm(ctx, w.Sandbox) // The first call tries again, and tells why it cannot.
		}
		if w.Again || !i.isDue(w.Environment) {
			return nil
		}
		if err := i.examine(ctx, w); err != nil {
			i.client.cfg.Logger.Warn("sandbind: the tools' descriptions may not tell what sandboxes have",
				"environment", w.Environment, "error", redact.Text(err.Error()))
		}
		return nil
	}
}

func (i *inventories) isDue(environment string) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if last, ok := i.examinedAt[environment]; ok && time.Since(last) < examineEvery {
		return false
	}
	i.examinedAt[environment] = time.Now()
	return true
}

func (i *inventories) examine(ctx context.Context, w lifecycle.Warming) error {
	found, err := i.client.kit.TakeInventory(ctx, w.Sandbox)
	if err != nil {
		return err
	}
	value, err := json.Marshal(storedInventory{Of: i.digest(w.Environment), Inventory: found})
	if err != nil {
		return err
	}
	return settings.Set(ctx, i.client.cfg.Store, settings.InventoryName(w.Environment), string(value))
}
