package repo

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

const (
	// After a turn, a save checks this many bytes of the packs that it builds on, on average. A pack counts for at
	// least minCheckCost, which bounds the number of calls too.
	checkedPerSave = 512 << 10
	minCheckCost   = 16 << 10
)

// errBaseUnreadable wraps the error of a pack that a save had counted on.
var errBaseUnreadable = errors.New("reading the last checkpoint")

// base is the checkpoint that a save builds on.
type base struct {
	*checkpointReader
	backup Backup
	// usable has those of its packs that the new checkpoint may share.
	usable packSet
	// trustStamps means that a file whose stamp has not changed since the base may be taken as unchanged.
	trustStamps bool
	// rechecked means that the save has met a pack that it could not read, and has started again.
	rechecked bool
}

// findBase returns the newest checkpoint of a sandbox, or else of the session. It returns nil if there is none, or
// if that one is damaged, or is not encrypted as a new one will be.
//
// It checks all the packs and trusts no stamp if thorough is set, if the checkpoint is another sandbox's, or if it has
// format 2, whose writer could store zeros for an open file, and miss a write through a mapping.
func (s *session) findBase(ctx context.Context, token binding.Token, thorough bool) (*base, error) {
	backup, found := s.newest(func(b Backup) bool { return b.Incremental && b.Token == token })
	if !found {
		backup, found = s.newest(func(b Backup) bool { return b.Incremental })
	}
	if !found {
		return nil, nil
	}
	// Any failure other than damage fails the save, since it may mean that the key is wrong.
	r, err := s.openCheckpoint(ctx, backup)
	if err != nil {
		return nil, ignore(backup.wrapError(err), tree.ErrDamaged)
	}
	recipients, err := s.recipients(ctx, backup.Name)
	if err != nil {
		return nil, ignore(backup.wrapError(err), tree.ErrDamaged)
	}
	if recipients != r.manifest.EncryptedTo {
		return nil, nil
	}

	b := &base{checkpointReader: r, backup: backup, usable: packSet{}}
	b.trustStamps = !thorough && r.manifest.ListedIn == token && r.manifest.Format == checkpointFormat
	for id, pack := range r.packs {
		if s.hasUsablePack(pack) {
			b.usable[id] = pack
		}
	}
	toCheck := packsIn(b.usable)
	if b.trustStamps {
		toCheck = dueForCheck(toCheck, backup.sequence)
	}
	b.dropUnreadable(ctx, toCheck)
	return b, ctx.Err()
}

// dueForCheck returns the packs that one save checks. With the packs laid end to end in a ring, each save takes those
// that start in the next checkedPerSave bytes of it.
func dueForCheck(list []packs.Pack, sequence int) []packs.Pack {
	if len(list) == 0 {
		return nil
	}
	slices.SortFunc(list, func(a, b packs.Pack) int { return cmp.Compare(a.ID, b.ID) })
	cost := func(pack packs.Pack) int64 { return max(pack.Size, minCheckCost) }
	var ringSize int64
	for _, pack := range list {
		ringSize += cost(pack)
	}
	windowStart := int64(sequence) * checkedPerSave % ringSize
	var due []packs.Pack
	var packStart int64
	for _, pack := range list {
		if distance := (packStart - windowStart + ringSize) % ringSize; distance < checkedPerSave {
			due = append(due, pack)
		}
		packStart += cost(pack)
	}
	return due
}

// dropUnreadable reads packs, and stops building on those that fail. Whatever the cause, storing them again is safe.
func (b *base) dropUnreadable(ctx context.Context, list []packs.Pack) {
	for id := range b.session.checkPacks(ctx, list) {
		delete(b.usable, id)
	}
}

// recheck stops building on the pack that an error names, and on all others that fail.
func (b *base) recheck(ctx context.Context, cause error) {
	if damage, ok := errors.AsType[*packs.DamageError](cause); ok {
		delete(b.usable, damage.Pack.ID)
	}
	b.dropUnreadable(ctx, packsIn(b.usable))
	b.rechecked = true
}
