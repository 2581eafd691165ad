//go:build !unix

package tree

import "io/fs"

func allocated(info fs.FileInfo) int64 { return info.Size() }
