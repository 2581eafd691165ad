package repo

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/klauspost/compress/zstd"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

const (
	checkpointFormat = 3
	maxManifest      = 256 << 20
)

// manifest is the object that a checkpoint is known by. docs/formats.md describes its fields.
type manifest struct {
	Format  int    `json:"format"`
	Tenant  string `json:"tenant"`
	Session string `json:"session"`
	// ListedIn is the sandbox that the stamps hold for, and ListedAt the time there, in nanoseconds.
	ListedIn binding.Token `json:"listed_in,omitempty"`
	ListedAt int64         `json:"listed_at,omitempty"`
	// Fingerprint is absent if the next save has work to do even on the same tree.
	Fingerprint *fingerprint `json:"fingerprint,omitempty"`
	// EncryptedTo names the keys that all its packs are encrypted to, if any.
	EncryptedTo string `json:"encrypted_to,omitempty"`
	gaps
	Packs []string `json:"packs"`
	// Index is a chunk list. Its content is another chunk list, whose content is the listing.
	Index []byte `json:"index"`
}

func (m manifest) encode() []byte {
	// Neither call can fail: a manifest has only text and numbers, and the options are valid.
	text, _ := json.Marshal(m)
	encoder, _ := zstd.NewWriter(nil,
		zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithLowerEncoderMem(true))
	return encoder.EncodeAll(text, nil)
}

// decodeManifest also returns the packs that the manifest lists.
func decodeManifest(data []byte) (manifest, packSet, error) {
	damaged := func(cause error) (manifest, packSet, error) {
		return manifest{}, nil, fmt.Errorf("%w: its manifest cannot be read: %w", tree.ErrDamaged, cause)
	}
	// This cannot fail: the options are valid.
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxManifest))
	defer decoder.Close()
	text, err := decoder.DecodeAll(data, nil)
	if err != nil {
		return damaged(err)
	}
	var m manifest
	err = json.Unmarshal(text, &m)
	// The format comes first, since a newer one may give a field another type.
	if m.Format > checkpointFormat {
		return manifest{}, nil, newerFormatError(m.Format)
	}
	if err != nil {
		return damaged(err)
	}
	listed := packSet{}
	for _, name := range m.Packs {
		pack, ok := packs.Parse(name)
		if !ok {
			return damaged(fmt.Errorf("it lists the pack %.80q", name))
		}
		listed[pack.ID] = pack
	}
	return m, listed, nil
}

// readManifest also returns the packs that the manifest lists, even if it turns out to be another session's.
func (s *session) readManifest(ctx context.Context, backup Backup) (manifest, packSet, error) {
	data, err := s.get(ctx, backup.Name, min(backup.manifestSize, maxManifest)+1)
	if err != nil {
		return manifest{}, nil, err
	}
	m, listed, err := decodeManifest(data)
	if err != nil {
		return manifest{}, nil, err
	}
	return m, listed, s.checkOwner(m.Tenant, m.Session)
}
