//go:build unix

package tree

import (
	"io/fs"
	"syscall"
)

// allocated returns the room that a file takes on its disk.
func allocated(info fs.FileInfo) int64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Blocks * 512
	}
	return info.Size()
}
