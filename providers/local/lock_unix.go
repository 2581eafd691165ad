//go:build unix

package local

import (
	"errors"
	"os"
	"syscall"
)

// lockShared holds a lock until f is closed. It waits only for the instant that stop holds its own.
func lockShared(f *os.File) error {
	for {
		if err := syscall.Flock(int(f.Fd()), syscall.LOCK_SH); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

func tryLockExclusive(f *os.File) bool {
	return syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}
