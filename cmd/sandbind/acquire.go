package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/lifecycle"
)

// creation says when a command may make a sandbox.
type creation struct {
	never      bool
	unprepared bool // even one that lacks what the application would give it
}

var existingOnly = creation{never: true}

func creationFlags(cmd *cobra.Command) *creation {
	var c creation
	cmd.Flags().BoolVar(&c.never, "existing", false, "fail instead of making a sandbox")
	unpreparedFlag(cmd, &c.unprepared)
	cmd.MarkFlagsMutuallyExclusive("existing", "create-unprepared")
	return &c
}

func unpreparedFlag(cmd *cobra.Command, value *bool) {
	cmd.Flags().BoolVar(value, "create-unprepared", false,
		"make a sandbox even without the application's network rules and hooks")
}

// acquirer is a manager, with the options that keep it from making a sandbox that it should not.
type acquirer struct {
	app     *app
	store   binding.Store
	manager *lifecycle.Manager
	options []lifecycle.AcquireOption
	// objection says why the application would not want a sandbox from this program, if it would not.
	objection string
	// lacksEnvironment means that nothing says where to make a session's first sandbox.
	lacksEnvironment bool
}

func (a *app) newAcquirer(ctx context.Context, c creation) (*acquirer, error) {
	need := accessManage
	if !c.never && a.defaultEnvironment() != "" {
		need = accessCreate
	}
	if need == accessCreate && !a.hasStore() { // A bad environment should leave no store behind.
		if _, err := a.environment(ctx, a.defaultEnvironment(), need); err != nil {
			return nil, err
		}
	}
	store, m, err := a.openStoreAndManager(ctx, need)
	if errors.Is(err, errNoStore) && !c.never {
		return nil, errNoEnvironment
	}
	if err != nil {
		return nil, err
	}
	acq := &acquirer{app: a, store: store, manager: m, lacksEnvironment: !c.never && a.defaultEnvironment() == ""}
	if !c.never && !acq.lacksEnvironment {
		if _, err := a.environment(ctx, a.defaultEnvironment(), accessManage); err != nil {
			return nil, err
		}
	}
	if !c.never && !c.unprepared {
		acq.objection, err = objectionToCreating(ctx, store)
		if err != nil {
			return nil, err
		}
	}
	if c.never || acq.objection != "" {
		acq.options = append(acq.options, lifecycle.ExistingOnly())
	}
	if acq.lacksEnvironment {
		acq.options = append(acq.options, lifecycle.NoNewSession())
	}
	return acq, nil
}

// acquire leases the session's sandbox, and tells the user if it is not the one they had.
func (acq *acquirer) acquire(
	ctx context.Context, key binding.Key, opts ...lifecycle.AcquireOption,
) (*lifecycle.Lease, error) {
	stopProgress := acq.app.progress("waiting for the sandbox")
	lease, err := acq.manager.Acquire(ctx, key, append(opts, acq.options...)...)
	stopProgress()
	needsNewSandbox := errors.Is(err, lifecycle.ErrNoSandbox) || errors.Is(err, lifecycle.ErrLost)
	if needsNewSandbox && acq.objection != "" {
		return nil, noConsentError("%w\nNone was made: %s. Check the names with 'sandbind ls', "+
			"let the application make it, or pass --create-unprepared", err, acq.objection)
	}
	if needsNewSandbox && acq.lacksEnvironment {
		return nil, fmt.Errorf("%w\nTo make one, %w", err, errNoEnvironment)
	}
	if err != nil {
		return nil, err
	}
	acq.app.warnOfNewSandbox(lease)
	acq.app.warnIfNetworkNotOpen(ctx, acq.manager, lease)
	return lease, nil
}

// acquire is for a command that takes one lease.
func (a *app) acquire(
	ctx context.Context, key binding.Key, c creation, opts ...lifecycle.AcquireOption,
) (*lifecycle.Lease, error) {
	acq, err := a.newAcquirer(ctx, c)
	if err != nil {
		return nil, err
	}
	return acq.acquire(ctx, key, opts...)
}

func (a *app) warnOfNewSandbox(lease *lifecycle.Lease) {
	restoration, restored := lease.Restoration()
	files := "its files are gone"
	if restored {
		files = "its files are as they were saved " + relative(lease.RestoredAt())
	}
	switch lease.Origin() {
	case lifecycle.Replaced:
		loss, _ := lease.LastLoss()
		a.warnf("sandbox %s was lost (%s) and has been replaced by %s; %s",
			printable(loss.ID), printable(loss.Detail), printable(lease.ID()), files)
	case lifecycle.Created:
		if predecessor, _ := lease.Predecessor(); predecessor.Reason == binding.ReasonExpired {
			a.warnf("the session's sandbox expired %s, and this is a new one; %s", relative(predecessor.At), files)
		}
	default:
		return
	}
	for _, damage := range restoration.Damaged {
		a.warnf("passed over %s", printable(damage))
	}
	a.warnOfSomeOmissions(restoration.Omitted, restoration.OmittedCount)
}

// objectionToCreating tells why the application would not want a sandbox that this program makes, or is empty.
func objectionToCreating(ctx context.Context, store binding.Store) (string, error) {
	needs, err := store.Setting(ctx, settings.CreationName)
	if err != nil {
		return "", err
	}
	if needs == "" || needs == settings.NothingNeeded {
		return "", nil
	}
	return "the application would go on to use it, and it would lack the application's " + needs, nil
}

// openManagerToCreate returns a manager for a command that always makes a sandbox. It fails if the application would
// object, unless unprepared is set.
func (a *app) openManagerToCreate(ctx context.Context, unprepared bool) (*lifecycle.Manager, error) {
	store, err := a.openStore(ctx, accessManage)
	if err != nil {
		return nil, err
	}
	objection, err := objectionToCreating(ctx, store)
	if err != nil {
		return nil, err
	}
	if objection != "" && !unprepared {
		return nil, noConsentError(
			"this needs a new sandbox, and %s. Let the application do it, or pass --create-unprepared", objection)
	}
	return a.newManager(ctx, store, accessCreate)
}
