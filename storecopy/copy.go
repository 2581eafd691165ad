// Package storecopy moves a deployment from one store to another, directly or through a file.
//
// Stop every manager first, copy, and start them on the new store. Records are streamed; memory grows only by
// about 200 bytes for each. The store's settings and ID go along, so the sandboxes stay its own.
package storecopy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/settings"
)

var (
	// ErrOtherDeployment means that the destination has another namespace or store ID. Nothing was written.
	ErrOtherDeployment = errors.New("the destination belongs to another deployment")
	// ErrDiverged means that the destination is this deployment's, and differs from the source. Either may
	// be the newer, so nothing was written: see [Options.Overwrite].
	ErrDiverged = errors.New("the destination is in use by this deployment, and differs from the source")
	// ErrSourceInUse means that the source is still being written. Stop its managers and try again.
	ErrSourceInUse = errors.New("the source is still being written")
)

// Options adjusts [Copy] and [Import]. A nil *Options is the zero value.
type Options struct {
	// Overwrite makes a destination of the same deployment equal to the source, as when moving back.
	// Sandboxes that only the destination knows are then forgotten, until a reconcile.
	Overwrite bool
}

// Report tells what was copied.
type Report struct {
	Records, Settings int
}

// source is a store, or an export.
type source struct {
	settings func() (map[string]string, error)
	records  iter.Seq2[binding.Binding, error]
}

func storeSource(ctx context.Context, store binding.Store) source {
	return source{
		settings: func() (map[string]string, error) { return store.Settings(ctx) },
		records:  func(yield func(binding.Binding, error) bool) { store.List(ctx, binding.Query{})(yield) },
	}
}

type digest [16]byte

func digestOf(data []byte) digest {
	sum := sha256.Sum256(data)
	return digest(sum[:])
}

func keyDigest(key binding.Key) digest { return digestOf([]byte(key.String())) }

// contents stands for everything in a store, in little space.
type contents struct {
	settings map[string]string
	records  map[digest]digest
	copying  bool // it is the destination of a copy that has not finished
}

// visitor is called with a record and its encoding.
type visitor func(b binding.Binding, encoded []byte) error

// survey reads a source through, and calls visit, unless that is nil, once for each record.
func (s source) survey(visit visitor) (c contents, err error) {
	c.settings, err = s.settings()
	if err != nil {
		return c, err
	}
	c.records = map[digest]digest{}
	c.copying = c.settings[settings.CopyName] != ""
	delete(c.settings, settings.CopyName)
	for b, err := range s.records {
		if err != nil {
			return c, err
		}
		data, err := binding.Encode(b)
		if err != nil {
			return c, err
		}
		key := keyDigest(b.Key)
		if _, repeated := c.records[key]; repeated {
			continue
		}
		c.records[key] = digestOf(data)
		if visit == nil {
			continue
		}
		if err := visit(b, data); err != nil {
			return c, err
		}
	}
	return c, nil
}

func (c contents) equal(other contents) bool {
	return maps.Equal(c.settings, other.settings) && maps.Equal(c.records, other.records)
}

func (c contents) report() Report { return Report{Records: len(c.records), Settings: len(c.settings)} }

var errUnfinished = errors.New("the source is itself an unfinished copy")

// checkIdle refuses a record that a manager is working on, or is keeping awake.
func checkIdle(b binding.Binding, _ []byte) error {
	now := time.Now()
	isInUse := func(e binding.Entry) bool {
		isKeptAwake := e.KeepAwake != nil && now.Before(e.KeepAwake.Until)
		return isKeptAwake || slices.ContainsFunc(e.Holds, func(h binding.Hold) bool { return now.Before(h.ExpiresAt) })
	}
	isClaimed := b.Claim != nil && now.Before(b.Claim.ExpiresAt)
	if isClaimed || slices.ContainsFunc(b.Entries, isInUse) {
		return fmt.Errorf("%w: session %v is in use, or was within 30 s", ErrSourceInUse, b.Key)
	}
	return nil
}

// Copy makes dst hold exactly what src does, and then reads both again to verify it. Until that succeeds, no
// manager will start on dst. It is safe to repeat, and never writes to src. An unreadable record fails it.
func Copy(ctx context.Context, dst, src binding.Store, opts *Options) (Report, error) {
	report, err := transfer(ctx, dst, storeSource(ctx, src), checkIdle, *cmp.Or(opts, &Options{}))
	if err != nil {
		return Report{}, fmt.Errorf("copy: %w", err)
	}
	return report, nil
}

// transfer makes dst equal to src. check, unless it is nil, may refuse a record before anything is written.
func transfer(ctx context.Context, dst binding.Store, src source, check visitor, opts Options) (Report, error) {
	want, err := src.survey(check)
	if err != nil {
		return Report{}, err
	}
	if want.copying {
		return Report{}, errUnfinished
	}
	var surplus []binding.Key
	have, err := storeSource(ctx, dst).survey(func(b binding.Binding, _ []byte) error {
		if _, wanted := want.records[keyDigest(b.Key)]; !wanted {
			surplus = append(surplus, b.Key)
		}
		return nil
	})
	if err != nil {
		return Report{}, fmt.Errorf("the destination: %w", err)
	}
	owner := have.settings[settings.DeploymentName]
	empty := len(have.records)+len(have.settings) == 0
	switch {
	case !empty && owner != want.settings[settings.DeploymentName]:
		return Report{}, ErrOtherDeployment
	case !have.copying && have.equal(want):
		return want.report(), nil
	case !have.copying && !empty && !opts.Overwrite:
		return Report{}, ErrDiverged
	}
	if err := writeSettings(ctx, dst, have.settings, want.settings); err != nil {
		return Report{}, err
	}
	if err := writeRecords(ctx, dst, src, have, surplus); err != nil {
		return Report{}, err
	}
	if err := src.verify(want, ErrSourceInUse); err != nil {
		return Report{}, err
	}
	if err := storeSource(ctx, dst).verify(want, errNotWritten); err != nil {
		return Report{}, err
	}
	return want.report(), settings.Set(ctx, dst, settings.CopyName, "")
}

var errNotWritten = errors.New("the destination does not hold what was written to it")

// verify reads the source again, and returns mismatch unless it holds want.
func (s source) verify(want contents, mismatch error) error {
	got, err := s.survey(nil)
	if err != nil {
		return err
	}
	if !got.equal(want) {
		return mismatch
	}
	return nil
}

func writeSettings(ctx context.Context, dst binding.Store, have, want map[string]string) error {
	if err := settings.Set(ctx, dst, settings.CopyName, "yes"); err != nil {
		return err
	}
	// The deployment goes first, and only if absent, so that a manager or a copy that races this one is noticed.
	if deployment := want[settings.DeploymentName]; deployment != "" {
		owner, err := settings.SetIfAbsent(ctx, dst, settings.DeploymentName, deployment)
		if err != nil {
			return err
		}
		if owner != deployment {
			return ErrOtherDeployment
		}
	}
	// A name that only the destination has is set to "", which deletes it.
	for _, names := range []map[string]string{want, have} {
		for name := range names {
			if err := settings.Set(ctx, dst, name, want[name]); err != nil {
				return err
			}
		}
	}
	return nil
}

func writeRecords(ctx context.Context, dst binding.Store, src source, have contents, surplus []binding.Key) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	// A conflict may be a write that landed. If not, the verification finds it.
	write := func(key binding.Key, exists bool, change func(prev binding.Revision) error) {
		group.Go(func() (err error) {
			var current binding.Binding
			if exists {
				current, err = dst.Get(ctx, key)
			}
			if err == nil {
				err = change(current.Revision)
			}
			if errors.Is(err, binding.ErrConflict) {
				return nil
			}
			return err
		})
	}
	for _, key := range surplus {
		write(key, true, func(prev binding.Revision) error { return dst.Delete(ctx, key, prev) })
	}
	_, err := src.survey(func(b binding.Binding, data []byte) error {
		if sum, exists := have.records[keyDigest(b.Key)]; sum != digestOf(data) {
			write(b.Key, exists, func(prev binding.Revision) error { return dst.Put(ctx, b, prev) })
		}
		return ctx.Err()
	})
	return cmp.Or(group.Wait(), err)
}
