// Package packs stores contents as chunks in immutable, compressed packs. docs/formats.md has the format.
package packs

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"

	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// ErrUnreadable wraps the storage's error for a pack.
var ErrUnreadable = errors.New("cannot be read")

// Objects is where one session's packs are kept, under their own names.
type Objects interface {
	Put(ctx context.Context, name string, data []byte) error
	// Get returns up to limit bytes. If the object is missing, the error is tree.ErrDamaged.
	Get(ctx context.Context, name string, limit int64) ([]byte, error)
}

// ID tells a pack from its session's others. It is random, and never zero.
type ID uint64

// Pack is a stored pack. Size and CRC are of its compressed bytes.
type Pack struct {
	ID   ID
	Size int64
	CRC  uint32
}

// maxSize bounds a pack, compressed or not. A writer's stay well under it.
const maxSize = 16 << 20

var (
	namePattern = regexp.MustCompile(`^([0-9a-f]{16})-(\d{1,8})-([0-9a-f]{8})\.pack$`)
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
)

// Name returns the pack's name in its [Objects].
func (p Pack) Name() string { return fmt.Sprintf("%016x-%d-%08x.pack", p.ID, p.Size, p.CRC) }

// Parse is the reverse of [Pack.Name].
func Parse(name string) (_ Pack, ok bool) {
	parts := namePattern.FindStringSubmatch(name)
	if parts == nil {
		return Pack{}, false
	}
	id, _ := strconv.ParseUint(parts[1], 16, 64)
	size, _ := strconv.ParseInt(parts[2], 10, 64)
	crc, _ := strconv.ParseUint(parts[3], 16, 32)
	return Pack{ID: ID(id), Size: size, CRC: uint32(crc)}, id != 0 && size <= maxSize
}

// DamageError is a pack that is missing, or not what was written.
type DamageError struct {
	Pack  Pack
	Cause error
}

func (e *DamageError) Error() string { return fmt.Sprintf("pack %s: %v", e.Pack.Name(), e.Cause) }
func (e *DamageError) Unwrap() error { return e.Cause }

func (p Pack) damaged(how string) error {
	return &DamageError{Pack: p, Cause: fmt.Errorf("%w: %s", tree.ErrDamaged, how)}
}

// Fetch returns the pack's compressed bytes, or a [*DamageError], or the storage's error.
func (p Pack) Fetch(ctx context.Context, from Objects) ([]byte, error) {
	data, err := from.Get(ctx, p.Name(), p.Size+1)
	switch {
	case errors.Is(err, tree.ErrDamaged):
		return nil, &DamageError{Pack: p, Cause: err}
	case err != nil:
		return nil, fmt.Errorf("pack %s %w: %w", p.Name(), ErrUnreadable, err)
	case int64(len(data)) != p.Size || crc32.Checksum(data, castagnoli) != p.CRC:
		return nil, p.damaged("it does not match its checksum")
	}
	return data, nil
}

// Chunk is a piece of a content, at Offset in its pack's uncompressed bytes. With no Pack, it is Size zeros.
type Chunk struct {
	Sum          [32]byte // SHA-256
	Pack         ID
	Offset, Size uint32
}

// SameContent reports whether two chunks hold the same bytes, wherever they are.
func (c Chunk) SameContent(other Chunk) bool { return c.Sum == other.Sum && c.Size == other.Size }

// IsZeros reports whether the chunk stands for zeros, which are not stored.
func (c Chunk) IsZeros() bool { return c.Pack == 0 }
