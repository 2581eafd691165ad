//go:build linux

package cells

import (
	"os"
	"path"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// installRuntime returns the folder with the Python files that a cell names. On a full disk it tries the other folders.
func (r *Runner) installRuntime(request wire.Cell) (string, error) {
	var candidates []string
	for _, folder := range r.folders {
		candidate := path.Join(folder, "python-"+request.Runtime)
		if _, err := os.Stat(candidate); err == nil {
			return candidate, nil
		}
		candidates = append(candidates, candidate)
	}
	if request.Sources == nil {
		return "", wire.Errorf(wire.NoRuntime, "the sandbox lacks the files that run cells")
	}
	for _, candidate := range candidates {
		if writeFolder(candidate, request.Sources) == nil {
			return candidate, nil
		}
	}
	return "", wire.Errorf(wire.Capacity, "Python cannot be started, since the sandbox's disk is full or read-only")
}

// writeFolder makes a folder whole or not at all.
func writeFolder(folder string, files map[string]string) error {
	temporary := folder + ".new"
	defer os.RemoveAll(temporary)
	for name, content := range files {
		if err := disk.Replace(path.Join(temporary, path.Base(name)), []byte(content), 0o644); err != nil {
			return err
		}
	}
	return os.Rename(temporary, folder)
}
