package tree

import (
	"errors"
	"io/fs"
)

// Package workspace exports and documents these errors.
var (
	ErrLimit      = errors.New("over a limit")
	ErrOutside    = errors.New("outside the root")
	ErrDamaged    = errors.New("damaged")
	ErrIncomplete = errors.New("not everything can be copied")
)

// IgnoreMissing returns err, or nil if it is [fs.ErrNotExist].
func IgnoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
