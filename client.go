package sandbind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/gateway"
	"github.com/sandbind/sandbind/internal/cache"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/functions"
	"github.com/sandbind/sandbind/toolkit/inputs"
	"github.com/sandbind/sandbind/toolkit/preview"
	"github.com/sandbind/sandbind/usage"
	"github.com/sandbind/sandbind/workspace"
)

// Client runs conversations' turns, and looks after their sandboxes and files. It is safe for concurrent use, and any
// number of them may share a store. Make one with [Open].
//
// Once it is open, its methods' errors are of the type [*Error].
type Client struct {
	cfg         Config
	manager     *lifecycle.Manager
	kit         *toolkit.Kit
	previews    *preview.Handler
	gateway     *gateway.Gateway
	inventories *inventories
	work        *workGroup

	mu sync.Mutex
	// failedMoves has when each session's outdated sandbox last failed to move.
	failedMoves cache.Cache[Key, time.Time]
	skills      cache.Cache[skillsKey, []inputs.Skill]

	// closers run in reverse order.
	closers   []func() error
	closeOnce sync.Once
	closeErr  error
}

// Open returns a client, and starts the sweep and the daily pruning. Those last until [Client.Close], and not only as
// long as ctx. It makes no sandbox, unless there is a pool to fill.
func Open(ctx context.Context, cfg Config) (*Client, error) {
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("sandbind: invalid Config: %w", err)
	}
	c := &Client{cfg: cfg.withDefaults(), work: newWorkGroup()}
	c.failedMoves.Limit = 10_000
	c.skills.Limit = 1000
	if err := c.open(ctx); err != nil {
		return nil, fmt.Errorf("sandbind: %w", errors.Join(err, c.runClosers()))
	}
	return c, nil
}

func (c *Client) open(ctx context.Context) error {
	if c.cfg.Dir != "" {
		if err := c.openDir(ctx); err != nil {
			return err
		}
	}
	if err := c.openManager(ctx); err != nil {
		return err
	}
	if err := c.checkStorage(ctx); err != nil {
		return err
	}
	if err := c.openGateway(ctx); err != nil {
		return err
	}
	if err := c.openTools(); err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var upkeep sync.WaitGroup
	upkeep.Go(func() { c.manager.Run(ctx) })
	upkeep.Go(func() { c.pruneDaily(ctx) })
	c.closers = append(c.closers, func() error {
		cancel()
		upkeep.Wait()
		return nil
	})
	return nil
}

func (c *Client) openManager(ctx context.Context) error {
	deployment, err := settings.ReadDeployment(ctx, c.cfg.Store)
	if err != nil {
		return err
	}
	cfg := c.cfg.managerConfig(deployment.Namespace)
	if c.cfg.Gateway != nil {
		if err := closeNetworks(&cfg); err != nil {
			return err
		}
		c.connectHooks(&cfg.Hooks)
	}
	c.inventories = newInventories(c, cfg.Environments)
	c.cfg.Backups.Attach(&cfg)
	if c.cfg.Ledger != nil {
		c.cfg.Ledger.Attach(&cfg)
	}
	cfg.Extend(c.inventories.addHook)
	c.manager, err = lifecycle.New(ctx, c.cfg.Store, cfg)
	if err != nil {
		return err
	}
	c.closers = append(c.closers, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
		defer cancel()
		return c.manager.Close(ctx)
	})
	return c.recordEnvironments(ctx, cfg.Environments)
}

func (c *Client) openTools() (err error) {
	if cfg := c.cfg.Previews; cfg.URL != "" {
		cfg.Logger = cmp.Or(cfg.Logger, c.cfg.Logger)
		cfg.Options = c.previewOptions
		cfg.Prepare = c.connectPreview
		c.previews, err = preview.New(c.manager, cfg)
		if err != nil {
			return err
		}
	}
	cfg := c.cfg.Tools
	cfg.Previews = c.previews
	c.kit, err = toolkit.New(cfg)
	if err == nil { // A function that is a tool too needs a name that no other tool has.
		_, err = c.kit.With(functions.Describe(c.cfg.Functions, nil))
	}
	return err
}

func (c *Client) previewOptions(ctx context.Context, key Key) ([]lifecycle.AcquireOption, error) {
	options, err := c.cfg.leaseOptions(ctx, key)
	if err != nil || c.cfg.Previews.Options == nil {
		return options, err
	}
	more, err := c.cfg.Previews.Options(ctx, key)
	return append(options, more...), err
}

// closeGrace is how long Close waits for work that it has stopped.
const closeGrace = 30 * time.Second

// Close refuses new work, and waits for the turns that are running. If ctx ends first it stops them, waits up to 30 s
// more for them to be saved, and returns an error. It deletes no sandbox, and may be called more than once.
func (c *Client) Close(ctx context.Context) error {
	if t := turnOf(ctx); t != nil && t.client == c {
		return wrap(errInsideTurn)
	}
	c.closeOnce.Do(func() {
		cutErr := c.work.close(ctx)
		_ = c.manager.Shutdown(ctx) // What this cuts short is a sweep's, which the next sweep takes up.
		c.work.abandon()
		c.closeErr = wrap(errors.Join(cutErr, c.runClosers()))
	})
	return c.closeErr
}

func (c *Client) runClosers() (err error) {
	for _, closer := range slices.Backward(c.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

// Manager returns the manager, for whatever the client has no method for. The client runs and closes it.
func (c *Client) Manager() *lifecycle.Manager { return c.manager }

// Backups returns the checkpoints, among which is one for each message.
func (c *Client) Backups() workspace.Backups { return c.cfg.Backups }

// Previews returns the handler to serve at the URL in [Config.Previews]. Without one, it is an error.
func (c *Client) Previews() (*preview.Handler, error) {
	if c.previews == nil {
		return nil, wrap(fmt.Errorf("%w: previews need Config.Previews.URL", errors.ErrUnsupported))
	}
	return c.previews, nil
}

// Usage returns sandboxes' running time.
func (c *Client) Usage(ctx context.Context, q usage.Query) (totals []usage.Total, err error) {
	if c.cfg.Ledger == nil {
		return nil, wrap(fmt.Errorf("%w: with a Store, usage needs Config.Ledger", errors.ErrUnsupported))
	}
	err = c.do(ctx, func(ctx context.Context) (err error) {
		totals, err = c.cfg.Ledger.Totals(ctx, q)
		return err
	})
	return totals, err
}

// do runs a method's work, which Close waits for.
func (c *Client) do(ctx context.Context, work func(context.Context) error) error {
	ctx, leave, err := c.work.enter(ctx)
	if err != nil {
		return wrap(err)
	}
	defer leave()
	return wrap(wait.WithCause(ctx, work(ctx)))
}

// doBetweenTurns is do for work that waits for the session's turns.
func (c *Client) doBetweenTurns(ctx context.Context, key Key, work func(context.Context) error) error {
	if c.isInsideTurn(ctx, func(other Key) bool { return other == key }) {
		return wrap(errInsideTurn)
	}
	return c.do(ctx, work)
}

func (c *Client) warn(message string, key Key, err error) {
	c.cfg.Logger.Warn(
		"sandbind: "+message,
		"tenant",
		key.Tenant,
		"session",
		key.Session,
		"error",
		redact.Text(err.Error()),
	)
}
