//go:build !unix

package local

import (
	"errors"
	"os"
)

// New refuses on these systems, so neither is reached.

func lockShared(*os.File) error { return errors.ErrUnsupported }

func tryLockExclusive(*os.File) bool { return false }
