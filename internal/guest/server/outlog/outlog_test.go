//go:build linux

package outlog

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// wantEnds checks that a log sends only true bytes, in order, and at least so many of each end.
func wantEnds(t *testing.T, l *Log, printed []byte, least int) {
	t.Helper()
	isSent := make([]byte, len(printed))
	var next int64
	OK(t, l.Send(0, l.Size(), func(offset int64, data []byte) error {
		if offset < next || !bytes.HasPrefix(printed[offset:], data) {
			t.Fatalf("wrong bytes at %d, after %d", offset, next)
		}
		next = offset + int64(len(data))
		copy(isSent[offset:], bytes.Repeat([]byte{1}, len(data)))
		return nil
	}))
	least = min(least, len(printed))
	Equal(t, "the first byte left out of the start", bytes.IndexByte(isSent[:least], 0), -1)
	Equal(t, "the first byte left out of the end", bytes.IndexByte(isSent[len(printed)-least:], 0), -1)
}

func TestBothEndsAreKeptAndTrue(t *testing.T) {
	const pieceSize = 2 * inMemory
	for seed := range byte(30) {
		source := rand.NewChaCha8([32]byte{seed})
		random := rand.New(source)
		folder := t.TempDir()
		notAFolder := path.Join(t.TempDir(), "file")
		OK(t, os.WriteFile(notAFolder, nil, 0o600))
		onDisk, withNoDisk := Open(folder, pieceSize), Open(notAFolder, pieceSize)
		var printed []byte
		for range random.IntN(30) {
			data := make([]byte, random.IntN(1<<random.IntN(18)))
			_, _ = source.Read(data)
			printed = append(printed, data...)
			onDisk.Append(data)
			withNoDisk.Append(data)
			wantEnds(t, onDisk, printed, pieceSize)
			wantEnds(t, withNoDisk, printed, inMemory)
			Equal(t, "whether the disk's use is bounded", onDisk.Stored() <= maxPieces*pieceSize, true)
		}
		onDisk.Close()
		wantEnds(t, Open(folder, pieceSize), printed, pieceSize)
		if name, isWhole := onDisk.File(); name != "" {
			Equal(t, "whether the file is called whole", isWhole, bytes.Equal(Must(os.ReadFile(name))(t), printed))
		}
	}
}
