package workspace

import (
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// Options adjusts a transfer. A nil *Options is the zero value.
type Options struct {
	// Root is the folder in the sandbox that remote paths are relative to, and must stay under.
	// The default is the sandbox's Workdir.
	Root string
	// Include, if not empty, takes only what matches, and Exclude leaves out what matches. A pattern is
	// matched against paths within the tree, and "**" spans folders. One with no slash matches a name at
	// any depth. A folder that matches stands for all that it holds. A leading slash is the top of the tree.
	Include, Exclude []string
	Limits           Limits
	// Progress is called as the contents of files are sent, from one goroutine at a time.
	Progress func(Progress)
	// Mirror makes the destination folder the same as the source, times included, where by default nothing is
	// deleted. It removes what the source lacks, except what Include and Exclude do not cover, what was
	// skipped or omitted, and the provider's own files. If one of those is in the way, it fails. It has no
	// effect on a single file.
	Mirror bool
	// LeaveOut is asked, perhaps more than once, about files that cannot be copied whole. If it returns nil, the
	// rest goes ahead. Without it a transfer fails with [ErrIncomplete], and a backup goes ahead.
	LeaveOut func([]Omission) error
}

// copier returns the copier that carries out transfers with these options.
func (o *Options) copier() tree.Copier {
	if o == nil {
		return tree.Copier{}
	}
	return tree.Copier{
		Scope:    tree.Scope{Include: o.Include, Exclude: o.Exclude},
		Limits:   o.Limits,
		Mirror:   o.Mirror,
		Progress: o.Progress,
		LeaveOut: o.LeaveOut,
	}
}

// locate returns a remote path in a sandbox, under the options' root.
func (o *Options) locate(s providers.Sandbox, remote string) tree.Location {
	if o == nil {
		return tree.Location{Sandbox: s, Path: remote}
	}
	return tree.Location{Sandbox: s, Root: o.Root, Path: remote}
}

// Limits bound one transfer. They are checked before any content is sent, and again as it arrives.
// A zero field takes its default.
//
//	Bytes   int64 // in all files together; 16 GiB by default
//	Entries int   // files, folders and links; 500,000 by default
//	Depth   int   // elements in a path; 128 by default
type Limits = tree.Limits

// Progress tells how far a transfer has come.
//
//	Path              string // the file being sent
//	Bytes, TotalBytes int64
type Progress = tree.Progress

// Omission is a file or folder that a transfer or a backup lacks, or does not have whole. It has a Path and a Reason.
// A folder stands for all that it holds.
type Omission = lifecycle.Omission

// The reasons for an [Omission]. Later releases may add more.
const (
	// OmitUnreadable means that the sandbox's user may not read it.
	OmitUnreadable = tree.OmitUnreadable
	// OmitTooDeep means that it is past the limit on depth, or that its path is over 4,000 bytes.
	OmitTooDeep = tree.OmitTooDeep
	// OmitTooLarge means that the tree is past the limit on bytes, and that it takes over a tenth of that limit.
	OmitTooLarge = tree.OmitTooLarge
	// OmitChanging means that it was written to while it was read. What was read of it, if anything, is kept.
	OmitChanging = tree.OmitChanging
	// OmitSpecial means that it is a pipe, a socket or a device. Only a backup reports these as omissions.
	OmitSpecial = tree.OmitSpecial
	// OmitRefused means that a new sandbox cannot take it: its name is too long there, or its place is another
	// user's or the provider's.
	OmitRefused = tree.OmitRefused
)
