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

func creationFlags(cmd *cobra.Command) *creation {
	var c creation
	cmd.Flags().BoolVar(&c.never, "existing", false, "fail instead of making a sandbox")
	unpreparedFlag(cmd, &c.unprepared)
	cmd.MarkFlagsMutuallyExclusive("existing", "create-unprepared")
	return &c
}

func unpreparedFlag(cmd *cobra.Command, value *bool) *bool {
	cmd.Flags().BoolVar(value, "create-unprepared", false, "make a sandbox even without the application's network rules and hooks")
	return value
}

// acquire leases the session's sandbox, and tells the user if it is not the one they had.
func (a *app) acquire(ctx context.Context, key binding.Key, c creation, opts ...lifecycle.AcquireOption) (*lifecycle.Lease, error) {
	need := tending
	if !c.never {
		need = creating
		if err := a.requireEnvironment(ctx); err != nil {
			return nil, err
		}
	}
	store, err := a.openStore(ctx, need)
	if err != nil {
		return nil, err
	}
	m, err := a.manage(ctx, store, need)
	if err != nil {
		return nil, err
	}
	var objection string
	if !c.never && !c.unprepared {
		if objection, err = a.objectionToCreating(ctx, store); err != nil {
			return nil, err
		}
	}
	if c.never || objection != "" {
		opts = append(opts, lifecycle.ExistingOnly())
	}
	lease, err := m.Acquire(ctx, key, opts...)
	if objection != "" && (errors.Is(err, lifecycle.ErrNoSandbox) || errors.Is(err, lifecycle.ErrLost)) {
		return nil, &exitError{exitNoConsent, fmt.Errorf("%w\nNone was made: %s. Check the names with 'sandbind ls', let the application make it, or pass --create-unprepared", err, objection)}
	}
	a.tellOfNewSandbox(lease)
	return lease, err
}

func (a *app) tellOfNewSandbox(lease *lifecycle.Lease) {
	restoration, restored := lease.Restoration()
	if loss, _ := lease.LastLoss(); lease.Origin() == lifecycle.Replaced {
		files := "its files are gone"
		if restored {
			files = "its files are as they were saved " + relative(lease.RestoredAt())
		}
		fmt.Fprintf(a.stderr, "sandbind: sandbox %s was lost (%s) and has been replaced by %s; %s\n",
			printable(loss.ID), printable(loss.Detail), printable(lease.ID()), files)
	} else if lease.Origin() != lifecycle.Created {
		return
	}
	for _, damage := range restoration.Damaged {
		fmt.Fprintf(a.stderr, "sandbind: passed over %s\n", printable(damage))
	}
	a.warnOfOmissions(restoration.Omitted, restoration.OmittedCount)
}

// objectionToCreating tells why the application would not want a sandbox that this program makes, or is empty.
func (a *app) objectionToCreating(ctx context.Context, store binding.Store) (string, error) {
	needs, err := store.Setting(ctx, settings.CreationName)
	switch {
	case err != nil || needs == settings.NothingNeeded:
		return "", err
	case needs != "":
		return "the application would go on to use it, and it would lack the application's " + needs, nil
	}
	deployment, err := settings.ReadDeployment(ctx, store)
	if _, named, _ := a.storeLocation(); err != nil || !named || a.namespaceFlag != "" || deployment.Namespace == defaultNamespace {
		return "", err // the store is this program's own
	}
	return "the application on this store is of a release that does not record whether it has network rules or hooks", nil
}
