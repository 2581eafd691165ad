package workspace

import (
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
)

// stageLayout writes the archive that writeScript unpacks. New entries are grouped by the existing folder
// that they go into, so that each takes one rename, and a new folder brings all that it holds.
type stageLayout struct {
	tar      *tarWriter
	existing map[string]item
	slots    map[string]string // from an existing folder to its numbered one
	// moves and modes hold pairs of arguments, each ending in NUL.
	moves strings.Builder
	modes []string
}

func (l *stageLayout) add(it item, content io.Reader) error {
	there := l.existing[it.name]
	// A folder must be writable until all is in place, so its mode may have to be set last.
	if it.mode.IsDir() && (it.mode&0o700 != 0o700 || there.mode.IsDir() && there.mode != it.mode) {
		l.modes = append(l.modes, fmt.Sprintf("%o\x00./%s\x00", it.mode.Perm(), it.name))
		it.mode |= 0o700
	}
	if there.mode.IsDir() {
		return nil
	}
	parent := path.Dir(it.name)
	for parent != "." && !l.existing[parent].mode.IsDir() {
		parent = path.Dir(parent)
	}
	if l.slots[parent] == "" {
		l.slots[parent] = strconv.Itoa(len(l.slots))
		fmt.Fprintf(&l.moves, "%s\x00./%s\x00", l.slots[parent], parent)
	}
	it.name = l.slots[parent] + "/" + strings.TrimPrefix(it.name, parent+"/")
	return l.tar.add(it, content)
}

func (l *stageLayout) close() error {
	slices.Reverse(l.modes)
	return errors.Join(l.tar.addText("moves", l.moves.String()), l.tar.addText("modes", strings.Join(l.modes, "")), l.tar.close())
}
