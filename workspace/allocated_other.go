//go:build !unix

package workspace

import "io/fs"

func allocated(info fs.FileInfo) int64 { return info.Size() }
