package tree

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"strconv"
	"strings"
)

const (
	// maxMappings bounds how many mappings a sandbox may list.
	maxMappings = 1 << 20
	// If the mapped files' names take more than maxMappedNameBytes, every file counts as mapped.
	maxMappedNameBytes = 4 << 20
)

// mappings names the files that a sandbox's processes can write to through memory, which need not change their times.
type mappings struct {
	inodes map[uint64]bool
	// names are within the listed folder. An overlay may show a mapping under another inode than its file's.
	names PathSet
	// all means that every file counts as mapped. On some file systems such a write never sets a time.
	all bool
}

// readMappings reads the lines of /proc/PID/maps that come between a listing's header and its entries. Each starts
// with the name of the file in /proc.
func (r recordReader) readMappings(header listingHeader) (mappings, error) {
	m := mappings{
		inodes: map[uint64]bool{},
		names:  PathSet{},
		all:    header.fileSystem == "tmpfs" || header.fileSystem == "ramfs",
	}
	prefix := strings.TrimSuffix(header.realPath, "/") + "/"
	nameBytes := 0
	for range maxMappings {
		start, _ := r.Peek(1) // the next read returns the error again
		if string(start) != "/" {
			return m, nil
		}
		line, err := r.next()
		if err != nil {
			return m, err
		}
		fields := strings.SplitN(line, " ", 6) // addresses, permissions, offset, device, inode and path
		if len(fields) < 6 || m.all {
			continue
		}
		if inode, err := strconv.ParseUint(fields[4], 10, 64); err == nil {
			m.inodes[inode] = true
		}
		name, inside := strings.CutPrefix(strings.TrimLeft(fields[5], " "), prefix)
		if inside && !m.names[name] {
			m.names.add(strings.Clone(name))
			nameBytes += len(name)
		}
		m.all = nameBytes > maxMappedNameBytes
	}
	return m, fmt.Errorf("%w: more than %d mappings", ErrLimit, maxMappings)
}

func (m mappings) has(it Item) bool {
	return it.Mode.IsRegular() && (m.all || m.inodes[it.Stamp.Inode] || m.names[it.Name])
}

// mappedReads has the checksums of what was read of mapped files. Nothing else shows a write during the reading.
type mappedReads map[string]Checksum

// record returns a visitor that notes each mapped file's checksum as visit reads it.
func (m mappedReads) record(visit Visitor) Visitor {
	return func(it Item, content io.Reader) error {
		if !it.Mapped || !it.HasContent() {
			return visit(it, content)
		}
		hash := sha256.New()
		if err := visit(it, io.TeeReader(content, hash)); err != nil {
			return err
		}
		_, err := io.Copy(hash, content)
		m[it.Name] = Checksum(hash.Sum(nil))
		return err
	}
}

// changed returns the items whose content now differs from what was read, apart from those already reported.
func (m mappedReads) changed(ctx context.Context, src Checksummer, items Items, reported PathSet) ([]Omission, error) {
	files := items.Filter(func(it Item) bool {
		_, wasRead := m[it.Name]
		return wasRead && !reported[it.Name]
	})
	if len(files) == 0 {
		return nil, nil
	}
	now, err := src.Checksums(ctx, files)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, it := range items {
		if !it.Mode.IsRegular() || reported[it.Name] {
			continue
		}
		if sum, ok := now[it.firstName()]; ok && sum != m[it.firstName()] {
			names = append(names, it.Name)
		}
	}
	return Omissions(OmitChanging, names), nil
}
