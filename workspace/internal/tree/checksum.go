package tree

import (
	"context"
	"crypto/sha256"
	"io"
)

// BufferSize is the size of the buffers that contents are copied through.
const BufferSize = 256 << 10

// Checksum is the SHA-256 of a file's content.
type Checksum = [sha256.Size]byte

// Checksummer computes the checksums of files.
type Checksummer interface {
	// Checksums returns those of the files, by name. A file that cannot be read is left out.
	Checksums(ctx context.Context, files Items) (map[string]Checksum, error)
}

// ChecksumOf reads content to its end, through buf.
func ChecksumOf(content io.Reader, buf []byte) (Checksum, error) {
	hash := sha256.New()
	_, err := CopyThrough(hash, content, buf)
	return Checksum(hash.Sum(nil)), err
}

// CopyThrough is [io.CopyBuffer] that always uses buf. It hides WriteTo and ReadFrom, which may allocate a
// buffer for each file.
func CopyThrough(dst io.Writer, src io.Reader, buf []byte) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, buf)
}

// checksumEach returns the checksums of the files that can be opened and read.
func checksumEach(
	ctx context.Context, files Items, open func(name string) (io.ReadCloser, error),
) (map[string]Checksum, error) {
	sums := map[string]Checksum{}
	buf := make([]byte, BufferSize)
	for _, it := range files {
		if file, err := open(it.Name); err == nil {
			if sum, err := ChecksumOf(file, buf); err == nil {
				sums[it.Name] = sum
			}
			_ = file.Close()
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	return sums, nil
}

// sameContents returns the names of the files that both ends have with the same content.
func sameContents(ctx context.Context, files Items, src, dst Checksummer) (PathSet, error) {
	if len(files) == 0 {
		return nil, nil
	}
	srcSums, err := src.Checksums(ctx, files)
	if err != nil {
		return nil, err
	}
	dstSums, err := dst.Checksums(ctx, files)
	if err != nil {
		return nil, err
	}
	same := PathSet{}
	for _, it := range files {
		if sum, ok := srcSums[it.Name]; ok && dstSums[it.Name] == sum {
			same.add(it.Name)
		}
	}
	return same, nil
}
