package tree

import (
	"cmp"
	"io/fs"
	"slices"
	"sort"
	"strings"
	"time"
)

// Item is one entry of a tree.
type Item struct {
	// Name is a slash-separated path within the tree.
	Name string
	// Target is a symbolic link's target. A regular file has one if it is a hard link: the first name of that file.
	Target  string
	Size    int64
	ModTime time.Time
	Stamp   Stamp
	Mode    fs.FileMode // the type and the permission bits

	Sparse bool // it seems to have holes, so a copy leaves its blocks of zeros unwritten
	Mapped bool // it may be written through memory, which its stamp would not show

	// Only a sandbox's listing sets these.
	unreadable bool
	foreign    bool  // it belongs to another user
	unwritable bool  // it is another user's folder, and cannot be written to
	mounted    bool  // it is a folder on another file system than the top
	holes      int64 // how much of the size seems to be holes
}

// Stamp changes whenever a file in a sandbox does. It is zero if it is unknown.
type Stamp struct {
	Inode     uint64
	ChangedAt int64 // the ctime, in nanoseconds
}

// IsZero reports whether the stamp is unknown.
func (s Stamp) IsZero() bool { return s == Stamp{} }

// IsSymlink reports whether the item is a symbolic link.
func (it Item) IsSymlink() bool { return it.Mode&fs.ModeSymlink != 0 }

// IsHardLink reports whether the item is a further name of an earlier file.
func (it Item) IsHardLink() bool { return it.Mode.IsRegular() && it.Target != "" }

// HasContent reports whether the item's bytes travel with it: it is a regular file, and not a hard link.
func (it Item) HasContent() bool { return it.Mode.IsRegular() && it.Target == "" }

// isSpecial reports whether the item is a pipe, a socket or a device.
func (it Item) isSpecial() bool { return it.Mode.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 }

func (it Item) isUnreadableFolder() bool { return it.unreadable && it.Mode.IsDir() }

// ownerHasFullAccess reports whether a folder's mode lets its owner list, enter and change it.
func (it Item) ownerHasFullAccess() bool { return it.Mode&0o700 == 0o700 }

// firstName returns the name under which a regular file's content travels.
func (it Item) firstName() string { return cmp.Or(it.Target, it.Name) }

// UnchangedSince reports whether two listings show a file in the same state.
func (it Item) UnchangedSince(earlier Item) bool {
	return it.Stamp == earlier.Stamp &&
		it.Mode == earlier.Mode &&
		it.Size == earlier.Size &&
		it.ModTime.Equal(earlier.ModTime)
}

// SameShape reports whether two items are the same symbolic link, or have the same mode and size.
// It ignores contents, times and hard links.
func (it Item) SameShape(other Item) bool {
	if it.IsSymlink() {
		return other.IsSymlink() && other.Target == it.Target
	}
	return other.Mode == it.Mode && other.Size == it.Size
}

func itemFromFileInfo(name string, info fs.FileInfo) Item {
	it := Item{Name: name, Mode: info.Mode() & (fs.ModeType | fs.ModePerm), ModTime: info.ModTime()}
	if it.Mode.IsRegular() {
		it.Size = info.Size()
		it.Sparse = hasHoles(info.Size(), allocated(info))
	}
	return it
}

// Items is a tree. It is in the order of [ComparePaths].
type Items []Item

// ComparePaths orders paths by their bytes, with the slash lowest, so that all that a folder holds comes straight
// after it.
func ComparePaths(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
			continue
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

// Sort puts the items in order.
func (t Items) Sort() {
	slices.SortFunc(t, func(a, b Item) int { return ComparePaths(a.Name, b.Name) })
}

// search returns where the name is, or would be.
func (t Items) search(name string) int {
	return sort.Search(len(t), func(i int) bool { return ComparePaths(t[i].Name, name) >= 0 })
}

// Find returns a pointer into t, or nil if it has no such name.
func (t Items) Find(name string) *Item {
	if i := t.search(name); i < len(t) && t[i].Name == name {
		return &t[i]
	}
	return nil
}

// HasFolder reports whether name is one of the tree's folders, or its top.
func (t Items) HasFolder(name string) bool {
	if name == "." {
		return true
	}
	it := t.Find(name)
	return it != nil && it.Mode.IsDir()
}

// Inside returns all that the folder holds, at any depth.
func (t Items) Inside(folder string) Items {
	if folder == "." {
		return t
	}
	prefix := folder + "/"
	rest := t[t.search(prefix):]
	end := sort.Search(len(rest), func(i int) bool { return !strings.HasPrefix(rest[i].Name, prefix) })
	return rest[:end]
}

// Filter returns a new tree of the items that keep accepts.
func (t Items) Filter(keep func(Item) bool) Items {
	var kept Items
	for _, it := range t {
		if keep(it) {
			kept = append(kept, it)
		}
	}
	return kept
}

func (t Items) countFiles() int {
	count := 0
	for i := range t {
		if t[i].Mode.IsRegular() {
			count++
		}
	}
	return count
}

// Relink makes each hard link name the first of its file's names that the tree has. Beforehand, the names
// of one file need only share a target, or be that target.
func (t Items) Relink() {
	firstNames := map[string]string{} // by the shared target; empty until a name has been seen
	for i := range t {
		if t[i].IsHardLink() {
			firstNames[t[i].Target] = ""
		}
	}
	for i := range t {
		it := &t[i]
		file := it.firstName()
		if first, linked := firstNames[file]; linked && it.Mode.IsRegular() {
			it.Target = first
			firstNames[file] = cmp.Or(first, it.Name)
		}
	}
}

// Unlink makes each hard link a file of its own.
func (t Items) Unlink() {
	for i := range t {
		if t[i].IsHardLink() {
			t[i].Target = ""
		}
	}
}

// PathSet stands for some paths, and all that they hold.
type PathSet map[string]bool

// Covers reports whether the set has name, or a folder above it.
func (s PathSet) Covers(name string) bool {
	if len(s) == 0 {
		return false
	}
	for !s[name] {
		slash := strings.LastIndexByte(name, '/')
		if slash < 0 {
			return false
		}
		name = name[:slash]
	}
	return true
}

func (s PathSet) add(names ...string) {
	for _, name := range names {
		s[name] = true
	}
}
