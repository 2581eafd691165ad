// Package packs stores contents as chunks in immutable, compressed packs. docs/checkpoint-format.md has the format.
package packs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"
)

// ErrDamaged is workspace.ErrDamaged.
var ErrDamaged = errors.New("damaged")

// ErrUnread comes with the storage's error for a pack.
var ErrUnread = errors.New("cannot be read")

// Objects is where one session's packs are kept, under their own names.
type Objects interface {
	Put(ctx context.Context, name string, data []byte) error
	// Get returns up to limit bytes. If the object is missing, the error is ErrDamaged.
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
	return Pack{ID(id), size, uint32(crc)}, id != 0 && size <= maxSize
}

// DamageError is a pack that is missing, or not what was written.
type DamageError struct {
	Pack  Pack
	Cause error
}

func (e *DamageError) Error() string { return fmt.Sprintf("pack %s: %v", e.Pack.Name(), e.Cause) }
func (e *DamageError) Unwrap() error { return e.Cause }

func (p Pack) damaged(how string) error {
	return &DamageError{p, fmt.Errorf("%w: %s", ErrDamaged, how)}
}

// Fetch returns the pack's compressed bytes, or a [*DamageError], or the storage's error.
func (p Pack) Fetch(ctx context.Context, from Objects) ([]byte, error) {
	data, err := from.Get(ctx, p.Name(), p.Size+1)
	switch {
	case errors.Is(err, ErrDamaged):
		return nil, &DamageError{p, err}
	case err == nil && (int64(len(data)) != p.Size || crc32.Checksum(data, castagnoli) != p.CRC):
		return nil, p.damaged("it does not match its checksum")
	case err != nil:
		return nil, fmt.Errorf("pack %s %w: %w", p.Name(), ErrUnread, err)
	}
	return data, nil
}

// Chunk is a piece of a content, at Offset in its pack's uncompressed bytes. With no Pack it is so many zeros.
type Chunk struct {
	Sum          [32]byte // SHA-256
	Pack         ID
	Offset, Size uint32
}

// SameContent reports whether two chunks hold the same bytes, wherever they are.
func (c Chunk) SameContent(other Chunk) bool { return c.Sum == other.Sum && c.Size == other.Size }

// AllZeros reports whether data has no other byte.
func AllZeros(data []byte) bool {
	return len(data) == 0 || data[0] == 0 && bytes.Equal(data[1:], data[:len(data)-1])
}
