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
	OmitUnreadable lifecycle.OmissionReason = "unreadable" // the sandbox's user may not read it
	OmitTooDeep    lifecycle.OmissionReason = "too-deep"   // it is past [Limits.Depth], or its path is over 4,000 bytes
	// the tree is past [Limits.Bytes], and it takes over a tenth of that
	OmitTooLarge lifecycle.OmissionReason = "too-large"
	// it was written to meanwhile; what was read of it, if anything, is kept
	OmitChanging lifecycle.OmissionReason = "changing"
	OmitSpecial  lifecycle.OmissionReason = "special" // in a backup: a pipe, a socket or a device
	// OmitRefused means that a new sandbox cannot take it: its name is too long there, or its place is another
	// user's or the provider's.
	OmitRefused lifecycle.OmissionReason = "refused"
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
	case OmitUnreadable:
		cause = fmt.Errorf("%.200q: %w", first.Path, fs.ErrPermission)
	case OmitTooDeep:
		cause = fmt.Errorf("%w: %.200q is more than %d deep, or its path too long", ErrLimit, first.Path, o.Limits.Depth)
	case OmitTooLarge:
		cause = fmt.Errorf("%w: more than %d bytes, at %.200q", ErrLimit, o.Limits.Bytes, first.Path)
	case OmitRefused:
		cause = fmt.Errorf("the new sandbox cannot take %.200q", first.Path)
	default:
		cause = fmt.Errorf("%.200q changed while it was being read: stop what writes to it", first.Path)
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

func omissions(reason lifecycle.OmissionReason, names []string) (omitted []Omission) {
	for _, name := range names {
		omitted = append(omitted, Omission{Path: name, Reason: reason})
	}
	return omitted
}
