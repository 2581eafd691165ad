package tree

import (
	"fmt"
	"io/fs"
	"slices"

	"github.com/sandbind/sandbind/lifecycle"
)

// Omission is a file or folder that a transfer lacks, or does not have whole.
type Omission = lifecycle.Omission

// Package workspace exports and documents these reasons.
const (
	OmitUnreadable lifecycle.OmissionReason = "unreadable"
	OmitTooDeep    lifecycle.OmissionReason = "too-deep"
	OmitTooLarge   lifecycle.OmissionReason = "too-large"
	OmitChanging   lifecycle.OmissionReason = "changing"
	OmitSpecial    lifecycle.OmissionReason = "special"
	OmitRefused    lifecycle.OmissionReason = "refused"
)

// Omissions returns an omission for each name.
func Omissions(reason lifecycle.OmissionReason, names []string) []Omission {
	var omitted []Omission
	for _, name := range names {
		omitted = append(omitted, Omission{Path: name, Reason: reason})
	}
	return omitted
}

// PathsOf returns the paths that are omitted.
func PathsOf(omitted []Omission) PathSet {
	paths := PathSet{}
	for _, omission := range omitted {
		paths.add(omission.Path)
	}
	return paths
}

// Approve asks LeaveOut whether to go on without the omitted files. The error is [ErrIncomplete] if it refuses,
// or is nil.
func (c Copier) Approve(omitted []Omission) error {
	if len(omitted) == 0 {
		return nil
	}
	if c.LeaveOut != nil {
		if err := c.LeaveOut(slices.Clone(omitted)); err != nil {
			return fmt.Errorf("%w: %w", ErrIncomplete, err)
		}
		return nil
	}
	cause := omissionError(omitted[0], c.Limits)
	if len(omitted) > 1 {
		return fmt.Errorf("%w: %w, and %d more", ErrIncomplete, cause, len(omitted)-1)
	}
	return fmt.Errorf("%w: %w", ErrIncomplete, cause)
}

func omissionError(omission Omission, limits Limits) error {
	name := omission.Path
	switch omission.Reason {
	case OmitUnreadable:
		return fmt.Errorf("%.200q: %w", name, fs.ErrPermission)
	case OmitTooDeep:
		return fmt.Errorf("%w: %.200q is more than %d deep, or its path too long", ErrLimit, name, limits.Depth)
	case OmitTooLarge:
		return limits.tooManyBytes(name)
	case OmitRefused:
		return fmt.Errorf("the new sandbox cannot take %.200q", name)
	default:
		return fmt.Errorf("%.200q changed while it was being read: stop what writes to it", name)
	}
}
