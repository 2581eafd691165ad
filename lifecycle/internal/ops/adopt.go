package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Adopt takes a labelled sandbox back on record, and returns its session.
func (o *Ops) Adopt(ctx context.Context, environment, id string) (binding.Key, error) {
	_, key, stray, err := o.describeStray(ctx, environment, id)
	if isPool(key) {
		return binding.Key{}, cmp.Or(err, fmt.Errorf("%w: %w", providers.ErrMismatch, errUntraceable))
	}
	if err != nil {
		return key, err
	}
	_, err = o.takeIntoUse(ctx, key, stray, rules.Adopt(stray, o.has))
	return key, err
}

// DeleteStray deletes a labelled sandbox that is not on record.
func (o *Ops) DeleteStray(ctx context.Context, environment, id string) error {
	env, key, stray, err := o.describeStray(ctx, environment, id)
	if err != nil {
		return err
	}
	e, _, err := o.addExisting(ctx, key, stray, rules.MarkStray(stray))
	if err != nil {
		return err
	}
	_, err = o.deleteSandbox(ctx, env, key, e)
	return pending(err)
}

func (o *Ops) describeStray(ctx context.Context, environment, id string) (env *envs.Env, key binding.Key, x rules.Existing, err error) {
	if env, err = o.envs.Get(ctx, environment); err != nil {
		return nil, key, x, err
	}
	labelled, err := o.remote.Identify(ctx, env, id)
	if err != nil {
		return nil, key, x, err
	}
	key = labelled.Ref.Key
	if labelled.Pooled {
		// It gets a record of its own, beside the pool's.
		key = binding.Key{Tenant: poolQuery(env.Name).Tenant, Session: string(labelled.Ref.Token)}
		if unrecorded, err := o.findUnrecorded(ctx, []remote.Labelled{labelled}); err != nil || len(unrecorded) == 0 {
			return nil, key, x, cmp.Or(err, fmt.Errorf("%w: %q", rules.ErrOnRecord, id))
		}
	}
	x, err = o.describeExisting(ctx, env, labelled.Ref.Token, id)
	// Labels cannot be changed, so the entry expects those that it was found with.
	x.Entry.Labels = labelled.Labels
	x.Entry.Network = "" // it may have been made open
	x.Entry.Options = ""
	return env, key, x, err
}

func (o *Ops) describeExisting(ctx context.Context, env *envs.Env, token binding.Token, id string) (rules.Existing, error) {
	e, err := o.remote.NewEntry(ctx, env, token)
	e.ID, e.CreatedAt = id, o.records.Now()
	return rules.Existing{Entry: e, Spare: binding.NewToken()}, err
}

// Import makes an unlabelled sandbox the session's current one.
func (o *Ops) Import(ctx context.Context, key binding.Key, environment, id string) error {
	env, err := o.envs.Get(ctx, environment)
	if err != nil {
		return err
	}
	if err := o.remote.CheckUnlabelled(ctx, env, id); err != nil {
		return err
	}
	x, err := o.describeExisting(ctx, env, binding.NewToken(), id)
	if err != nil {
		return err
	}
	// Its own timer is unknown, so it is kept alive as often as any could need.
	x.Entry.IdleTimeout = time.Minute
	if reserved, err := o.records.ReserveImport(ctx, key, &x.Entry); !reserved {
		return cmp.Or(err, fmt.Errorf("%w: %q was imported for another session", rules.ErrOnRecord, id))
	}
	turnedDown, err := o.takeIntoUse(ctx, key, x, rules.Import(x, o.has))
	if turnedDown {
		// The sandbox is free again, unless this session had it already.
		if b, err := o.records.Read(ctx, key); err == nil && !rules.AccountsFor(&b, "", id) {
			o.records.ReleaseImport(ctx, key, &x.Entry)
		}
	}
	return err
}

// takeIntoUse puts an existing sandbox on record by a rule. turnedDown means that it certainly did not stay there.
func (o *Ops) takeIntoUse(ctx context.Context, key binding.Key, x rules.Existing, rule rules.Rule) (turnedDown bool, err error) {
	if err := o.records.CheckNotRetired(ctx, x.Entry.Environment); err != nil {
		return true, err
	}
	e, turnedDown, err := o.addExisting(ctx, key, x, rule)
	if err != nil {
		return turnedDown, err
	}
	// As in a creation, the mark is read after the write, in case a retirement has listed meanwhile.
	if err := o.records.CheckNotRetired(ctx, e.Environment); errors.Is(err, records.ErrRetired) {
		return true, errors.Join(err, o.Forget(ctx, key, e.Token))
	}
	o.report(eventAdopted, key, &e)
	return false, nil
}

// addExisting applies a rule that adds a sandbox to a record, and returns its entry as it was stored.
func (o *Ops) addExisting(ctx context.Context, key binding.Key, x rules.Existing, rule rules.Rule) (_ binding.Entry, turnedDown bool, _ error) {
	added, err := o.records.Apply(ctx, key, rule)
	// A rule that meets its own earlier edit refuses, as it would anybody else's.
	if e := x.In(&added.Record); e != nil && added.Sent {
		return *e, false, nil
	}
	return binding.Entry{}, added.Outcome == rules.Refused, err
}

// Forget takes one sandbox off the record, or with an empty token removes the whole record, even a corrupt one.
func (o *Ops) Forget(ctx context.Context, key binding.Key, token binding.Token) error {
	first, err := o.records.Read(ctx, key)
	if corrupt, ok := errors.AsType[*binding.CorruptError](err); ok && token == "" {
		if err = o.records.DeleteCorrupt(ctx, key, corrupt.Revision); err == nil {
			o.report(eventForgotten, key, &binding.Entry{})
		}
		return err
	}
	if err != nil {
		return err
	}
	targets := rules.Teardown{Only: token}.Targets(&first)
	if token != "" && len(targets) == 0 {
		return rules.ErrNoSandbox
	}
	left, err := o.records.ApplyTo(ctx, first, rules.Forget(targets, token == ""))
	if err != nil {
		return err
	}
	for _, e := range first.Entries {
		if slices.Contains(targets, e.Token) {
			o.afterRemoval(ctx, eventForgotten, key, &e)
		}
	}
	if token == "" && len(left.Record.Entries) > 0 {
		return rules.ErrBindingChanged
	}
	return nil
}
