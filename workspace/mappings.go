package workspace

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// maxMappings bounds how many mappings a sandbox may list.
const maxMappings = 1 << 20

// mappings names the files that a sandbox's processes can write to through memory, which need not change their times.
type mappings struct {
	inodes map[uint64]bool
	// names are within the listed folder. An overlay may show a mapping under another inode than its file's.
	names pathSet
	// all is set where the file system gives such a write no time at all, even the first.
	all bool
}

// readMappings reads the lines of /proc/PID/maps that come before a listing's entries, each after its file's name.
func (r records) readMappings(folder, fileSystem string) (mappings, error) {
	m := mappings{inodes: map[uint64]bool{}, names: pathSet{}, all: fileSystem == "tmpfs" || fileSystem == "ramfs"}
	prefix := strings.TrimSuffix(folder, "/") + "/"
	nameBytes := 0
	for range maxMappings {
		start, _ := r.Peek(1) // the next read meets the error again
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
		m.all = nameBytes > 4<<20
	}
	return m, fmt.Errorf("%w: more than %d mappings", ErrLimit, maxMappings)
}

func (m mappings) has(it item) bool {
	return it.mode.IsRegular() && (m.all || m.inodes[it.stamp.inode] || m.names[it.name])
}

// mappedReads has the checksums of what was read of mapped files. Only those show a write during the reading.
type mappedReads map[string]checksum

// record returns a visitor that notes each mapped file's checksum as visit reads it.
func (m mappedReads) record(visit visitor) visitor {
	return func(it item, content io.Reader) error {
		if !it.mapped || !it.hasContent() {
			return visit(it, content)
		}
		hash := sha256.New()
		if err := visit(it, io.TeeReader(content, hash)); err != nil {
			return err
		}
		_, err := io.Copy(hash, content)
		m[it.name] = checksum(hash.Sum(nil))
		return err
	}
}

// changedSince names the items whose content now differs from what was read, apart from those that are named already.
func (m mappedReads) changedSince(ctx context.Context, src summer, items tree, named pathSet) ([]Omission, error) {
	var files tree
	for _, it := range items {
		if _, read := m[it.name]; read && !named[it.name] {
			files = append(files, it)
		}
	}
	if len(files) == 0 {
		return nil, nil
	}
	now, err := src.checksums(ctx, files)
	if err != nil {
		return nil, err
	}
	var changed []string
	for _, it := range items {
		file := cmp.Or(it.target, it.name)
		sum, there := now[file]
		if it.mode.IsRegular() && there && sum != m[file] && !named[it.name] {
			changed = append(changed, it.name)
		}
	}
	return omissions(OmitChanging, changed), nil
}
