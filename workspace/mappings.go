package workspace

import (
	"fmt"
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
