package repo

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

const (
	// maxLabel is the most bytes in a checkpoint's label.
	maxLabel = 80
	// Of the saves after turns, one in collectEvery looks for unused packs, since that reads every manifest.
	collectEvery = 16
	// longestPause bounds how long a save keeps a sandbox's processes stopped.
	longestPause = time.Minute
)

// saveRequest says what to save, and how.
type saveRequest struct {
	lifecycle.Saving
	// lease, if set, is asked whether its sandbox is still current.
	lease *lifecycle.Lease
	label string
	// ifChanged lets the last checkpoint stand for the save, if no stamp has changed.
	ifChanged bool
	// thorough means that no user is waiting, and that the sandbox may be about to go.
	thorough bool
	// provisional means that the sandbox is not current yet, and may never be.
	provisional bool
}

// draft is a backup that is yet to be stored.
type draft struct {
	Backup
	key  binding.Key
	plan *tree.Plan
	root string
	// copier reads the plan's files from src.
	src    tree.Source
	copier tree.Copier
	// pauser is the sandbox's folder, if it is one.
	pauser tree.Pauser
	// listedIn is the sandbox that the plan's stamps are from, if any.
	listedIn binding.Token
	// base is the checkpoint to build on, if any.
	base *base
}

// asDraft returns a draft that copies a backup, for the session key. Storing it fails unless it can have all the files.
func (b loadedBackup) asDraft(key binding.Key, c tree.Copier) draft {
	c.LeaveOut = nil
	return draft{Backup: b.Backup, key: key, plan: b.plan, root: b.root, src: b.reader, copier: c}
}

// Save backs up a lease's workspace.
func (r Repository) Save(ctx context.Context, lease *lifecycle.Lease) (Backup, error) {
	return r.saveLease(ctx, saveRequest{lease: lease})
}

// Checkpoint is Save with a label.
func (r Repository) Checkpoint(ctx context.Context, lease *lifecycle.Lease, label string) (Backup, error) {
	if !r.Incremental {
		return Backup{}, errors.New("workspace: a checkpoint needs Backups.Incremental")
	}
	if err := checkLabel(label); err != nil {
		return Backup{}, err
	}
	return r.saveLease(ctx, saveRequest{lease: lease, label: label})
}

func checkLabel(label string) error {
	isText := utf8.ValidString(label) && !strings.ContainsFunc(label, unicode.IsControl)
	if !isText || label == "" || len(label) > maxLabel {
		return fmt.Errorf(
			"workspace: the label %.100q is not 1 to %d bytes of UTF-8 without control characters", label, maxLabel)
	}
	return nil
}

// SaveChanges is Save, unless the stamps show no change.
func (r Repository) SaveChanges(ctx context.Context, lease *lifecycle.Lease) (Backup, error) {
	return r.saveLease(ctx, saveRequest{lease: lease, ifChanged: true})
}

func (r Repository) saveLease(ctx context.Context, req saveRequest) (Backup, error) {
	if err := ignore(context.Cause(req.lease.Context()), lifecycle.ErrInterrupted); err != nil {
		return Backup{}, err
	}
	req.Saving = lifecycle.Saving{Key: req.lease.Key(), Token: req.lease.Token(), Sandbox: req.lease}
	saved, err := r.save(ctx, req)
	if errors.Is(err, errOvertaken) {
		saved, err = r.save(ctx, req)
	}
	// A save that overtakes the second began after the first had ended, so it has all that the caller wrote.
	return saved, ignore(err, errOvertaken)
}

// errOvertaken comes with a backup that is stored, and that another of the same sequence number hides. That one may
// have begun earlier, on a replica whose clock is ahead.
var errOvertaken = errors.New("another save was made at the same time")

// save stores and verifies a backup, and then prunes older ones. If a save that is only a precaution turns out to be
// unwanted, it returns the zero Backup and no error.
func (r Repository) save(ctx context.Context, req saveRequest) (saved Backup, err error) {
	if r.Incremental {
		var cancel context.CancelFunc
		ctx, cancel = withPublishDeadline(ctx)
		defer cancel()
	}
	err = r.inSession(ctx, "save", req.Key, func(s *session, c tree.Copier) (err error) {
		saved, err = r.saveIn(ctx, s, c, req)
		return err
	})
	return saved, err
}

func (r Repository) saveIn(ctx context.Context, s *session, c tree.Copier, req saveRequest) (Backup, error) {
	if req.Precaution && !s.hasBackup() {
		return Backup{}, nil // the session's backups were erased, and must stay so
	}
	saved, err := r.attemptSave(ctx, s, c, req)
	if saved.isOld {
		return saved.Backup, nil
	}
	collect := req.thorough || saved.sequence%collectEvery == 0
	if saved.pauser != nil && ctx.Err() == nil && saved.pauser.WasWritten(ctx, c) {
		if again, ok := r.saveWhilePaused(ctx, s, c, req, saved); ok {
			saved, err = again, nil
		}
	}
	if err != nil || saved.Name == "" {
		return Backup{}, err
	}
	// The backup is safe whether or not this works. The next save tries again, and Prune reports the error.
	collect = collect || saved.sequence%collectEvery == 0
	now, err := s.listAgain(ctx)
	if err != nil {
		return saved.Backup, nil //nolint:nilerr // See above.
	}
	_ = r.pruneAfterSave(ctx, s, now, saved.Backup, saved.newPacks, collect)
	if req.lease != nil && req.label == "" && now.isOvertaken(saved.Backup) {
		return saved.Backup, errOvertaken
	}
	return saved.Backup, nil
}

// isOvertaken reports whether a restore would prefer another save of the same sandbox and sequence number.
func (s *session) isOvertaken(saved Backup) bool {
	newest, _ := s.newest(func(b Backup) bool { return b.wasCurrent() && b.Token == saved.Token })
	return saved.wasCurrent() && newest.sequence == saved.sequence && newest.Name != saved.Name
}

// attempt is one try at a save. Its Backup is zero if none was stored.
type attempt struct {
	Backup
	// isOld means that it is an earlier checkpoint, which still holds.
	isOld    bool
	newPacks []packs.Pack
	// pauser is the folder that was read, if it is one.
	pauser tree.Pauser
}

func (r Repository) attemptSave(ctx context.Context, s *session, c tree.Copier, req saveRequest) (attempt, error) {
	d, err := r.newDraft(ctx, s, c, req)
	if err != nil {
		return attempt{}, err
	}
	if req.Precaution && len(d.plan.Items) == 0 {
		return attempt{}, nil // the sandbox has probably lost its files, and an empty backup would hide the last one
	}
	if err := d.copier.Admit(d.plan); err != nil {
		return attempt{}, err
	}
	d.plan.Omitted = append(d.plan.Omitted, tree.Omissions(tree.OmitSpecial, d.plan.Skipped)...)

	if latest, _ := s.newest(Backup.wasCurrent); req.ifChanged && d.isUnchangedSince(latest) {
		return attempt{Backup: latest.withReport(d.plan.Omitted, nil), isOld: true}, nil
	}
	backup, newPacks, err := s.store(ctx, d)
	if err != nil {
		return attempt{pauser: d.pauser}, err
	}
	return attempt{Backup: backup, newPacks: newPacks, pauser: d.pauser}, nil
}

// saveWhilePaused replaces a save during which the files were written to, by one of a single instant. A checkpoint
// builds on the first, so its pause lasts only for what has changed since. An archive is written again whole.
func (r Repository) saveWhilePaused(
	ctx context.Context, before *session, c tree.Copier, req saveRequest, first attempt,
) (_ attempt, ok bool) {
	s, err := before.listAgain(ctx)
	if err != nil || req.Precaution && !s.hasBackup() {
		return attempt{}, false
	}
	resume := first.pauser.Pause(ctx, longestPause)
	if resume == nil {
		return attempt{}, false
	}
	second, err := r.attemptSave(ctx, s, c, req)
	resume()
	if err != nil || second.Name == "" {
		return attempt{}, false
	}
	// If this fails the first stays, behind the second.
	_ = s.deleteBackups(ctx, s.filter(func(b Backup) bool { return b.Name == first.Name }))
	second.newPacks = append(second.newPacks, first.newPacks...)
	return second, true
}

// newDraft lists the sandbox, and meanwhile finds the checkpoint to build on.
func (r Repository) newDraft(ctx context.Context, s *session, c tree.Copier, req saveRequest) (draft, error) {
	retained, err := req.isRetained(ctx, s)
	if err != nil {
		return draft{}, err
	}
	backup := s.next(req.Token)
	backup.Label = req.label
	backup.Retained = retained
	backup.Incremental = r.Incremental
	backup.provisional = req.provisional

	if c.LeaveOut == nil {
		c.LeaveOut = allowOmissions
	}
	c.Scope = c.Scope.WithState()
	root := r.rootIn(req.Sandbox)
	folder := root.Folder()
	d := draft{Backup: backup, key: req.Key, plan: c.NewPlan(), root: r.Root, src: folder, copier: c}
	d.listedIn = req.Token
	if pauser, ok := folder.(tree.Pauser); ok {
		pauser.Watch()
		d.pauser = pauser
	}

	group, groupCtx := errgroup.WithContext(ctx)
	if r.Incremental {
		group.Go(func() (err error) {
			d.base, err = s.findBase(groupCtx, req.Token, req.thorough)
			return err
		})
	}
	group.Go(func() error {
		err := tree.ScanFolder(groupCtx, folder, d.plan)
		if r.Root != "" {
			return tree.IgnoreMissing(err) // a Root that has not been made yet is empty
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return draft{}, err
	}
	if !root.RootIsWorkdir() {
		d.src, err = graftState(ctx, req.Sandbox, d.plan, folder)
	}
	return d, err
}

// isRetained reports whether the sandbox is no longer the session's current one. The store is asked after s was
// listed, so a save that has missed a rewind or its undoing is no newer than the save that follows that.
func (req saveRequest) isRetained(ctx context.Context, s *session) (bool, error) {
	if req.lease == nil {
		return req.Retained || s.supersededSince(req.Token, req.UsedAt), nil
	}
	current, err := req.lease.IsCurrent(ctx)
	return !current, err
}

// store writes and verifies a backup in the format that the draft names. It also returns any packs that it wrote.
func (s *session) store(ctx context.Context, d draft) (backup Backup, newPacks []packs.Pack, err error) {
	if d.Incremental {
		backup, newPacks, err = s.storeCheckpoint(ctx, d)
	} else {
		backup, err = s.storeArchive(ctx, d)
	}
	return backup.withReport(d.plan.Omitted, nil), newPacks, err
}

// deleteUnverified deletes a backup that could not be written and verified, even if ctx has ended.
func (s *session) deleteUnverified(ctx context.Context, backup Backup) {
	ctx, cancel := wait.CleanupContext(ctx, cleanupTimeout)
	defer cancel()
	_ = s.delete(ctx, backup.Name) // best effort: if it stays, a restore verifies it first
}
