package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"path"

	"github.com/bmatcuk/doublestar/v4"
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

	// newSandbox means that the destination has nothing of a user's, and must be filled whatever it holds.
	newSandbox bool
	// withState means that the state folder goes along, whatever Include and Exclude say of other files.
	withState bool
}

// Limits bound one transfer. They are checked before any content is sent, and again as it arrives.
// A zero field takes its default.
type Limits struct {
	Bytes   int64 // in all files together; 16 GiB by default
	Entries int   // files, folders and links; 500,000 by default
	Depth   int   // elements in a path; 128 by default
}

// Progress tells how far a transfer has come.
type Progress struct {
	Path              string // the file being sent
	Bytes, TotalBytes int64
}

// Result tells what a transfer did.
type Result struct {
	// Files and Bytes count the regular files that were sent, and Unchanged those that did not need to be.
	Files     int
	Bytes     int64
	Unchanged int
	// Skipped lists pipes, sockets and devices, on the way out any link that leads out of the tree, and on the
	// way in what would land on a path that is the provider's own; see [providers.Reserved].
	Skipped []string
	// Omitted lists what [Options.LeaveOut] agreed to.
	Omitted []Omission
	// Removed counts the files, folders and links that [Options.Mirror] removed.
	Removed int
}

func (o *Options) complete() (Options, error) {
	c := *cmp.Or(o, &Options{})
	if c.Limits.Bytes < 0 || c.Limits.Entries < 0 || c.Limits.Depth < 0 {
		return c, errors.New("a limit is negative")
	}
	c.Limits = Limits{cmp.Or(c.Limits.Bytes, 16<<30), cmp.Or(c.Limits.Entries, 500_000), cmp.Or(c.Limits.Depth, 128)}
	for _, patterns := range [][]string{c.Include, c.Exclude} {
		for _, pattern := range patterns {
			if pattern == "" || !doublestar.ValidatePattern(pattern) {
				return c, fmt.Errorf("%w: %q", path.ErrBadPattern, pattern)
			}
		}
	}
	return c, nil
}

// perform checks the options, and names the operation in any error.
func perform(op string, opts *Options, do func(Options) (Result, error)) (Result, error) {
	o, err := opts.complete()
	var result Result
	if err == nil {
		result, err = do(o)
	}
	if err != nil {
		return Result{}, fmt.Errorf("workspace: %s: %w", op, err)
	}
	return result, nil
}
