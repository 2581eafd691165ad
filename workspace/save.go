package workspace

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"golang.org/x/sync/errgroup"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/packs"
)

// collectEvery is how many saves after turns there are to one that looks for unused packs, which reads every manifest.
const collectEvery = 16

func (b Backups) saveLease(ctx context.Context, lease *lifecycle.Lease, label string) (Backup, error) {
	if err := context.Cause(lease.Context()); err != nil && !errors.Is(err, lifecycle.ErrInterrupted) {
		return Backup{}, err
	}
	saving := lifecycle.Saving{Key: lease.Key(), Token: lease.Token(), Sandbox: lease}
	return b.save(ctx, saving, saveKind{lease: lease, label: label})
}

// saveKind is how one save differs from another.
type saveKind struct {
	// lease, if set, is asked whether its sandbox is still current.
	lease *lifecycle.Lease
	label string
	// thorough means that no user waits, and the sandbox may be about to go.
	thorough bool
	// baseline means that the sandbox is yet to be made current, and may never be.
	baseline bool
}

// describe returns the backup that a save makes. The store is asked after the listing, so a save that has missed a
// rewind or its undoing is no newer than the one that follows that.
func (k saveKind) describe(ctx context.Context, s *session, saving lifecycle.Saving) (Backup, error) {
	backup := s.next(saving.Token)
	backup.Retained = saving.Retained
	backup.Label = k.label
	backup.rewinding = k.baseline
	if k.lease == nil {
		backup.Retained = backup.Retained || s.wentOnSince(saving.Token, saving.UsedAt)
		return backup, nil
	}
	current, err := k.lease.IsCurrent(ctx)
	backup.Retained = !current
	return backup, err
}

func (b Backups) save(ctx context.Context, saving lifecycle.Saving, kind saveKind) (backup Backup, err error) {
	if b.Incremental {
		var cancel context.CancelFunc
		ctx, cancel = withinDeadline(ctx)
		defer cancel()
	}
	err = b.inSession(ctx, "save", saving.Key, func(s *session, o Options) (err error) {
		if o.LeaveOut == nil {
			o.LeaveOut = agree
		}
		if _, hasBackup := s.newest(func(Backup) bool { return true }); saving.Precaution && !hasBackup {
			return nil // they were erased, and stay so
		}
		o.withState = true
		src := inSandbox(saving.Sandbox, o, ".")
		next, err := kind.describe(ctx, s, saving)
		if err != nil {
			return err
		}
		d := draft{Backup: next, key: saving.Key, plan: newPlan(o), src: src, listedIn: saving.Token}
		d.Incremental = b.Incremental

		both, surveying := errgroup.WithContext(ctx)
		if b.Incremental {
			both.Go(func() (err error) {
				d.base, err = s.findBase(surveying, saving.Token, kind.thorough)
				return err
			})
		}
		both.Go(func() error {
			_, err := surveyFolder(surveying, src, d.plan)
			if o.Root != "" && errors.Is(err, fs.ErrNotExist) { // a Root that is yet to be made is empty
				return nil
			}
			return err
		})
		if err := both.Wait(); err != nil {
			return err
		}
		if !rootIsWorkdir(saving.Sandbox, o) {
			d.src, err = graftState(ctx, saving.Sandbox, d.plan, src)
			if err != nil {
				return err
			}
		}
		if saving.Precaution && len(d.items) == 0 {
			return nil // it is likelier that the sandbox has lost its files, and then this would replace them
		}
		if err := admit(d.plan, o); err != nil {
			return err
		}
		d.omitted = append(d.omitted, omissions(OmitSpecial, d.skipped)...)

		var written []packs.Pack
		if backup, written, err = s.store(ctx, d, o); err != nil {
			return err
		}
		// The backup is safe whether or not this works. The next save tries again, and Prune reports the error.
		_ = b.pruneAfter(ctx, s, backup, written, kind.thorough || backup.sequence%collectEvery == 0)
		return nil
	})
	if err != nil {
		return Backup{}, err
	}
	return backup, nil
}

// store writes and verifies a backup in the format that the draft names. It returns any new packs too.
func (s *session) store(ctx context.Context, d draft, o Options) (backup Backup, written []packs.Pack, err error) {
	if d.Incremental {
		backup, written, err = s.writeCheckpoint(ctx, d, o)
		return backup.withReport(d.omitted, nil), written, err
	}
	backup = s.name(d.Backup)
	err = s.storeVerified(ctx, backup, func() error {
		err := pipeline(ctx, func(ctx context.Context, w io.Writer) error {
			return writeArchive(ctx, w, d.key, backup, d.plan, d.src, o)
		},
			func(ctx context.Context, r io.Reader) error { return s.storage.Put(ctx, backup.Name, r) })
		if err == nil {
			_, err = s.load(ctx, backup, o.Limits)
		}
		return err
	})
	return backup.withReport(d.omitted, nil), nil, err
}

// storeVerified deletes a backup that could not be written and verified.
func (s *session) storeVerified(ctx context.Context, backup Backup, writeAndVerify func() error) error {
	err := writeAndVerify()
	if err != nil {
		ctx, cancel := afterwards(ctx)
		defer cancel()
		_ = s.storage.Delete(ctx, backup.Name) // if it stays, a restore verifies it first
	}
	return err
}
