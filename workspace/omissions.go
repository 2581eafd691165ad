package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/sandbind/sandbind/lifecycle"
)

// ErrIncomplete means that a transfer would have to leave something out, and [Options.LeaveOut] did not agree.
var ErrIncomplete = errors.New("not everything can be copied")

// Omission is a file or folder that a transfer or a backup lacks, or does not have whole. A folder stands for
// all that it holds.
type Omission = lifecycle.Omission

// The reasons for an [Omission]. Later releases may add more.
const (
	Unreadable = "unreadable" // the sandbox's user may not read it
	TooDeep    = "too-deep"   // it is past [Limits.Depth], or its path is over 4,000 bytes
	TooLarge   = "too-large"  // the tree is past [Limits.Bytes], and it takes over a tenth of that
	Changing   = "changing"   // it was written to meanwhile; what was read of it, if anything, is kept
	Special    = "special"    // in a backup: a pipe, a socket or a device, or what the new sandbox cannot take
)

// ask returns nil if the caller agrees to do without these.
func (o Options) ask(omitted []Omission) error {
	if len(omitted) == 0 {
		return nil
	}
	if o.LeaveOut != nil {
		if err := o.LeaveOut(slices.Clone(omitted)); err != nil {
			return fmt.Errorf("%w: %w", ErrIncomplete, err)
		}
		return nil
	}
	var cause error
	switch first := omitted[0]; first.Reason {
	case Unreadable:
		cause = fmt.Errorf("%.200q: %w", first.Path, fs.ErrPermission)
	case TooDeep:
		cause = fmt.Errorf("%w: %.200q is more than %d deep, or its path too long", ErrLimit, first.Path, o.Limits.Depth)
	case TooLarge:
		cause = fmt.Errorf("%w: more than %d bytes, at %.200q", ErrLimit, o.Limits.Bytes, first.Path)
	default:
		cause = fmt.Errorf("%.200q changed while it was being read", first.Path)
	}
	if len(omitted) > 1 {
		return fmt.Errorf("%w: %w, and %d more", ErrIncomplete, cause, len(omitted)-1)
	}
	return fmt.Errorf("%w: %w", ErrIncomplete, cause)
}

func pathsOf(omitted []Omission) pathSet {
	paths := pathSet{}
	for _, omission := range omitted {
		paths.add(omission.Path)
	}
	return paths
}

func omissions(reason string, names []string) (omitted []Omission) {
	for _, name := range names {
		omitted = append(omitted, Omission{Path: name, Reason: reason})
	}
	return omitted
}
