package workspace

import (
	"cmp"
	"crypto/sha256"
	"io/fs"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/sandbind/sandbind/workspace/internal/packs"
)

// item is one entry of a tree. Its name is a slash-separated path within the tree.
type item struct {
	name string
	// target is a symbolic link's. A regular file has one if it is a hard link: the first name of that file.
	target string
	mode   fs.FileMode // the type and the permission bits

	sparse  bool // it seems to have holes, so a copy leaves its blocks of zeros unwritten
	mapped  bool // it may be written through memory, which its stamp would not show
	locked  bool // it cannot be read
	foreign bool // it belongs to another user
	sealed  bool // and is a folder that cannot be written to
	mounted bool // it is a folder on another file system than the top

	size    int64
	holes   int64 // how much of the size seems to be holes, in a sandbox
	modTime time.Time
	stamp   stamp
	stored
}

// stored is a file's content in a checkpoint.
type stored struct {
	chunks []packs.Chunk
	// sum is of all the chunks, unless [stored.needsSum] is false or the checkpoint has format 2.
	sum *checksum
}

// needsSum reports whether the chunks do not tell the content's checksum.
func (s stored) needsSum() bool {
	return len(s.chunks) > 1 || len(s.chunks) == 1 && s.chunks[0].Pack == 0
}

func (s stored) checksum() (_ checksum, known bool) {
	switch {
	case s.sum != nil:
		return *s.sum, true
	case s.needsSum():
		return checksum{}, false
	case len(s.chunks) == 0:
		return sha256.Sum256(nil), true
	}
	return s.chunks[0].Sum, true
}

// stamp changes whenever a file in a sandbox does. It is zero where there is no telling.
type stamp struct {
	inode     uint64
	changedAt int64 // the ctime, in nanoseconds
}

func (it item) isLink() bool     { return it.mode&fs.ModeSymlink != 0 }
func (it item) isHardLink() bool { return it.mode.IsRegular() && it.target != "" }
func (it item) isSpecial() bool  { return it.mode.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 }

// hasContent reports whether the item's bytes travel with it.
func (it item) hasContent() bool { return it.mode.IsRegular() && it.target == "" }

// untouchedSince reports whether two listings show a file in the same state.
func (it item) untouchedSince(earlier item) bool {
	return it.stamp == earlier.stamp && it.mode == earlier.mode && it.size == earlier.size && it.modTime.Equal(earlier.modTime)
}

func describe(name string, info fs.FileInfo) item {
	it := item{name: name, mode: info.Mode() & (fs.ModeType | fs.ModePerm), modTime: info.ModTime()}
	if it.mode.IsRegular() {
		it.size, it.sparse = info.Size(), hasHoles(info.Size(), allocated(info))
	}
	return it
}

// hasHoles reports whether a file takes so much less room than its size that the holes are worth keeping.
func hasHoles(size, allocated int64) bool { return size-allocated >= 64<<10 }

// tree is items in the order of [comparePaths], in which all that a folder holds comes straight after it.
type tree []item

func comparePaths(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
}

func (t tree) sort() { slices.SortFunc(t, func(a, b item) int { return comparePaths(a.name, b.name) }) }

// search returns where the name is, or would be.
func (t tree) search(name string) int {
	return sort.Search(len(t), func(i int) bool { return comparePaths(t[i].name, name) >= 0 })
}

// find returns a pointer into t, or nil.
func (t tree) find(name string) *item {
	if i := t.search(name); i < len(t) && t[i].name == name {
		return &t[i]
	}
	return nil
}

func (t tree) hasFolder(name string) bool {
	it := t.find(name)
	return name == "." || it != nil && it.mode.IsDir()
}

// inside returns all that the folder holds, at any depth.
func (t tree) inside(folder string) tree {
	if folder == "." {
		return t
	}
	prefix := folder + "/"
	t = t[t.search(prefix):]
	return t[:sort.Search(len(t), func(i int) bool { return !strings.HasPrefix(t[i].name, prefix) })]
}

func (t tree) countFiles() (count int) {
	for i := range t {
		if t[i].mode.IsRegular() {
			count++
		}
	}
	return count
}

// relink makes each hard link name the first of its file's names that the tree has. Beforehand, the names
// of one file need only share a target, or be that target.
func (t tree) relink() {
	first := map[string]string{}
	for i := range t {
		if it := &t[i]; it.isHardLink() {
			first[it.target] = ""
		}
	}
	for i := range t {
		it := &t[i]
		file := cmp.Or(it.target, it.name)
		if name, linked := first[file]; linked && it.mode.IsRegular() {
			it.target = name
			first[file] = cmp.Or(name, it.name)
		}
	}
}

// unlink makes each hard link a file of its own.
func (t tree) unlink() {
	for i := range t {
		if t[i].isHardLink() {
			t[i].target = ""
		}
	}
}

// pathSet stands for some paths, and all that they hold.
type pathSet map[string]bool

func (s pathSet) covers(name string) bool {
	for len(s) > 0 && !s[name] {
		slash := strings.LastIndexByte(name, '/')
		if slash < 0 {
			return false
		}
		name = name[:slash]
	}
	return s[name]
}

func (s pathSet) add(names ...string) pathSet {
	for _, name := range names {
		s[name] = true
	}
	return s
}
