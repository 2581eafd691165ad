package tree

import (
	"bytes"
	"fmt"
	"io"
)

// hasHoles reports whether a file takes so much less room than its size that the holes are worth keeping.
func hasHoles(size, allocated int64) bool { return size-allocated >= 64<<10 }

// mostlyHoles reports whether the files seem to be so sparse that they should travel compressed.
func mostlyHoles(items Items) bool {
	var size, holes int64
	for _, it := range items {
		if it.HasContent() {
			size += it.Size
			holes += it.holes
		}
	}
	return holes >= 1<<20 && holes > size/2
}

// AllZeros reports whether data has no other byte.
func AllZeros(data []byte) bool {
	if len(data) == 0 {
		return true
	}
	// If the first byte is zero and each equals the one before it, all are.
	return data[0] == 0 && bytes.Equal(data[1:], data[:len(data)-1])
}

// eachExtent reads a file of a known size in blocks of len(buf), and passes on those that are not all zeros.
func eachExtent(it Item, content io.Reader, buf []byte, visit func(offset int64, data []byte) error) error {
	blockSize := int64(len(buf))
	for offset := int64(0); offset < it.Size; offset += blockSize {
		block := buf[:min(blockSize, it.Size-offset)]
		if _, err := io.ReadFull(content, block); err != nil {
			return fmt.Errorf("reading %q: %w", it.Name, err)
		}
		if AllZeros(block) {
			continue
		}
		if err := visit(offset, block); err != nil {
			return err
		}
	}
	return nil
}
