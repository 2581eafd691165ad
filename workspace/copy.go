package workspace

import (
	"cmp"
	"context"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// Copy copies the files under one sandbox's root to another's, and then checks every one by its checksum.
// Use it to restore from a retained sandbox, which Manager.Open gives a lease on.
func Copy(ctx context.Context, from, to providers.Sandbox, opts *Options) (Result, error) {
	return perform("copy", opts, func(o Options) (Result, error) {
		src := inSandbox(from, o, ".")
		dst := inSandbox(to, o, ".")
		p, err := surveyFolder(ctx, src, newPlan(o))
		if err != nil {
			return Result{}, err
		}
		result, err := synchronise(ctx, p, src, dst, o)
		if err != nil {
			return Result{}, err
		}
		// Something in the source may still be writing, which is no damage. If it was, the check is made
		// again without those.
		failure := verify(ctx, p, src, dst, o, pathsOf(p.omitted))
		changed, err := changedSince(ctx, p, src, dst, o)
		if err != nil || len(changed) == 0 {
			return result, cmp.Or(err, failure)
		}
		result.Omitted = append(result.Omitted, changed...)
		if err := o.ask(changed); err != nil || failure == nil {
			return result, err
		}
		return result, verify(ctx, p, src, dst, o, pathsOf(result.Omitted))
	})
}

// changedSince lists the source again, and returns what has been written, made or removed since the plan.
func changedSince(ctx context.Context, p *plan, src sandboxFolder, dst destination, o Options) ([]Omission, error) {
	now, err := surveyFolder(ctx, src, newPlan(o))
	if err != nil {
		return nil, err
	}
	dst.fit(now)
	var names []string
	known := pathsOf(p.omitted)
	note := func(name string) {
		if !known.covers(name) {
			names = append(names, name)
			known[name] = true
		}
	}
	for _, it := range now.items {
		if was := p.items.find(it.name); was == nil || !sameShape(it, *was, false) || it.mode.IsRegular() && !it.untouchedSince(*was) {
			note(it.name)
		}
	}
	for _, omission := range now.omitted {
		note(omission.Path)
	}
	for _, was := range p.items {
		if now.items.find(was.name) == nil {
			note(was.name)
		}
	}
	return omissions(OmitChanging, names), nil
}

// Transfer is [Copy] of everything with [Options.Mirror], in the form that Manager.Move takes. If anything
// cannot be copied whole it fails with [ErrIncomplete], so that the move keeps the old sandbox.
func Transfer(ctx context.Context, from, to providers.Sandbox) error {
	return TransferWith(Options{})(ctx, from, to)
}

// TransferWith is [Transfer] with options, of which Mirror is always set. The move deletes the old sandbox, and
// with it whatever they do not cover and whatever [Options.LeaveOut] agrees to. The workspace's .sandbind folder
// goes along, as it does in a backup.
func TransferWith(opts Options) lifecycle.Transfer {
	opts.Mirror = true
	opts.newSandbox = true
	opts.withState = true
	return func(ctx context.Context, from, to providers.Sandbox) error {
		_, err := Copy(ctx, from, to, &opts)
		if err != nil || rootIsWorkdir(from, opts) {
			return err
		}
		_, err = perform("copy", &opts, func(o Options) (Result, error) {
			return Result{}, transferState(ctx, from, to, o)
		})
		return err
	}
}
