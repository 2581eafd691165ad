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

// sessions is a manager, and the options that keep it from making a sandbox that it should not.
type sessions struct {
	*app
	manager   *lifecycle.Manager
	options   []lifecycle.AcquireOption
	objection string
}

func (a *app) openSessions(ctx context.Context, c creation) (s sessions, _ error) {
	need := tending
	s.app = a
	if !c.never {
		need = creating
		if err := a.requireEnvironment(ctx); err != nil {
			return s, err
		}
	}
	store, err := a.openStore(ctx, need)
	if err != nil {
		return s, err
	}
	s.manager, err = a.manage(ctx, store, need)
	if err != nil {
		return s, err
	}
	if !c.never && !c.unprepared {
		s.objection, err = a.objectionToCreating(ctx, store)
		if err != nil {
			return s, err
		}
	}
	if c.never || s.objection != "" {
		s.options = append(s.options, lifecycle.ExistingOnly())
	}
	return s, nil
}

// acquire leases the session's sandbox, and tells the user if it is not the one they had.
func (s sessions) acquire(ctx context.Context, key binding.Key, opts ...lifecycle.AcquireOption) (*lifecycle.Lease, error) {
	lease, err := s.manager.Acquire(ctx, key, append(opts, s.options...)...)
	if s.objection != "" && (errors.Is(err, lifecycle.ErrNoSandbox) || errors.Is(err, lifecycle.ErrLost)) {
		return nil, &exitError{exitNoConsent, fmt.Errorf("%w\nNone was made: %s. Check the names with 'sandbind ls', let the application make it, or pass --create-unprepared", err, s.objection)}
	}
	s.tellOfNewSandbox(lease)
	if err == nil {
		s.tellIfNotOpen(ctx, s.manager, lease)
	}
	return lease, err
}

func (a *app) acquire(ctx context.Context, key binding.Key, c creation, opts ...lifecycle.AcquireOption) (*lifecycle.Lease, error) {
	s, err := a.openSessions(ctx, c)
	if err != nil {
		return nil, err
	}
	return s.acquire(ctx, key, opts...)
}

func (a *app) tellOfNewSandbox(lease *lifecycle.Lease) {
	restoration, restored := lease.Restoration()
	files := "its files are gone"
	if restored {
		files = "its files are as they were saved " + relative(lease.RestoredAt())
	}
	loss, _ := lease.LastLoss()
	predecessor, _ := lease.Predecessor()
	switch {
	case lease.Origin() == lifecycle.Replaced:
		fmt.Fprintf(a.stderr, "sandbind: sandbox %s was lost (%s) and has been replaced by %s; %s\n",
			printable(loss.ID), printable(loss.Detail), printable(lease.ID()), files)
	case lease.Origin() != lifecycle.Created:
		return
	case predecessor.Reason == binding.ReasonExpired:
		fmt.Fprintf(a.stderr, "sandbind: the session's sandbox expired %s, and this is a new one; %s\n", relative(predecessor.At), files)
	}
	for _, damage := range restoration.Damaged {
		fmt.Fprintf(a.stderr, "sandbind: passed over %s\n", printable(damage))
	}
	a.warnOfOmissions(restoration.Omitted, restoration.OmittedCount)
}

// objectionToCreating tells why the application would not want a sandbox that this program makes, or is empty.
func (*app) objectionToCreating(ctx context.Context, store binding.Store) (string, error) {
	needs, err := store.Setting(ctx, settings.CreationName)
	if err != nil || needs == "" || needs == settings.NothingNeeded {
		return "", err
	}
	return "the application would go on to use it, and it would lack the application's " + needs, nil
}
