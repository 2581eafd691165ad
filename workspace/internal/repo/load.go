package repo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// loadedBackup is a backup of either format whose tree has been read.
type loadedBackup struct {
	Backup
	plan   *tree.Plan
	root   string // the Root that it was saved with
	reader backupReader
}

// backupReader reads the files of a backup.
type backupReader interface {
	tree.Source
	// check fails unless every file can be read.
	check(ctx context.Context) error
	// openAt streams a file from an offset.
	openAt(ctx context.Context, file tree.Item, offset int64) io.ReadCloser
}

// load reads a backup's tree. It fails if that is past the limits.
func (s *session) load(ctx context.Context, backup Backup, limits tree.Limits) (loadedBackup, error) {
	loaded, err := s.readTree(ctx, backup, limits)
	return loaded, backup.wrapError(err)
}

func (s *session) readTree(ctx context.Context, backup Backup, limits tree.Limits) (loadedBackup, error) {
	read := s.loadArchive
	if backup.Incremental {
		read = s.loadCheckpoint
	}
	strict := tree.Copier{Limits: limits} // it agrees to no omission
	p := strict.NewPlan()
	reader, recorded, err := read(ctx, backup, p)
	if err != nil {
		return loadedBackup{}, err
	}
	if err := p.Finish(); err != nil {
		return loadedBackup{}, err
	}
	if err := strict.Admit(p); err != nil {
		return loadedBackup{}, err
	}
	if err := recorded.applyTo(p); err != nil {
		return loadedBackup{}, err
	}
	return loadedBackup{Backup: backup.withReport(p.Omitted, nil), plan: p, root: recorded.Root, reader: reader}, nil
}

// loadNamed loads the backup with an ID or a label.
func (s *session) loadNamed(ctx context.Context, idOrLabel string, limits tree.Limits) (loadedBackup, error) {
	backup, err := s.find(idOrLabel)
	if err != nil {
		return loadedBackup{}, err
	}
	return s.load(ctx, backup, limits)
}

// restoreCandidates returns the backups that a restore tries, in order: those of the lost sandbox, if there is one, and
// then those of any sandbox that was current. The lost one's count even if it was not current when they were saved,
// since a rewind may have just made it, or been undone.
func (s *session) restoreCandidates(lost binding.Token) []Backup {
	own := s.filter(func(b Backup) bool { return !b.Discarded && b.Token == lost })
	others := s.filter(func(b Backup) bool { return !b.Discarded && b.Token != lost && b.wasCurrent() })
	return slices.Concat(own, others)
}

// useLatest calls use with the first of the restore candidates that loads, and returns that backup. If use meets a
// damaged pack, it is called again with the next. Any error other than damage ends the search.
func (s *session) useLatest(
	ctx context.Context, lost binding.Token, limits tree.Limits, use func(loadedBackup) error,
) (Backup, error) {
	var damaged []error
	for _, backup := range s.restoreCandidates(lost) {
		loaded, err := s.load(ctx, backup, limits)
		if errors.Is(err, tree.ErrDamaged) {
			damaged = append(damaged, err)
			continue
		}
		if err != nil {
			return Backup{}, err
		}
		loaded.Backup = backup.withReport(loaded.plan.Omitted, damaged)
		err = backup.wrapError(use(loaded))
		if err == nil {
			return loaded.Backup, nil
		}
		// ErrDamaged alone may be about the sandbox that is being filled.
		if _, isDamagedPack := errors.AsType[*packs.DamageError](err); !isDamagedPack {
			return Backup{}, err
		}
		damaged = append(damaged, err)
	}
	switch len(damaged) {
	case 0:
		return Backup{}, ErrNoBackup
	case 1:
		return Backup{}, damaged[0]
	default:
		return Backup{}, fmt.Errorf("%w, and the %d before it are damaged too", damaged[0], len(damaged)-1)
	}
}

// verifyLatest returns the first of the restore candidates all of whose files can be read.
func (s *session) verifyLatest(ctx context.Context, lost binding.Token, limits tree.Limits) (Backup, error) {
	return s.useLatest(ctx, lost, limits, func(loaded loadedBackup) error { return loaded.reader.check(ctx) })
}

func newerFormatError(format int) error {
	return fmt.Errorf("%w: it has format %d: upgrade sandbind", errors.ErrUnsupported, format)
}
