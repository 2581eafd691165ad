//go:build linux

package broker

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// FolderVariable names the folder that has the command "app", Python's module, and the manifest that both read.
const FolderVariable = "SANDBIND_APP"

const manifestFile = "functions.json"

// Manifest tells the command and the module what there is to call, and how.
type Manifest struct {
	Protocol int `json:"protocol"`
	// Folders are where the guest's socket may be.
	Folders   []string        `json:"folders"`
	Functions []wire.Function `json:"functions"`
}

// ReadManifest reads the one in a folder.
func ReadManifest(folder string) (m Manifest, _ error) {
	err := disk.ReadJSON(path.Join(folder, manifestFile), wire.MaxRequest, &m)
	return m, err
}

// Install writes the files for an offer, in the first of the guest's folders that has room.
func Install(folders []string, offer wire.Offer) (err error) {
	for _, base := range folders {
		folder := path.Join(base, "app")
		files := map[string][]byte{
			"app":        fmt.Appendf(nil, "#!/bin/sh\nexec %s app %s \"$@\"\n", quote(os.Args[0]), quote(folder)),
			"app.py":     []byte(offer.Module),
			manifestFile: wire.Encode(Manifest{Protocol: wire.Protocol, Folders: folders, Functions: offer.Functions}),
		}
		if err = writeChanged(folder, files); err == nil {
			return nil
		}
		_ = os.RemoveAll(folder) // Otherwise it would hide the next.
	}
	return wire.Errorf(wire.Capacity, "the functions cannot be installed: %v", err)
}

func writeChanged(folder string, files map[string][]byte) error {
	for name, content := range files {
		file := path.Join(folder, name)
		if old, _ := disk.Read(file, int64(len(content))); bytes.Equal(old, content) {
			continue
		}
		if err := disk.Replace(file, content, 0o755); err != nil {
			return err
		}
	}
	return nil
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// Variables returns what a command's variables need in order to find the command and the module, if those are there.
func Variables(folders []string, env map[string]string) map[string]string {
	for _, base := range folders {
		folder := path.Join(base, "app")
		if _, err := os.Stat(folder); err != nil {
			continue
		}
		return map[string]string{
			FolderVariable: folder,
			"PATH":         folder + ":" + cmp.Or(env["PATH"], "/usr/local/bin:/usr/bin:/bin"),
			"PYTHONPATH":   strings.TrimPrefix(env["PYTHONPATH"]+":"+folder, ":"),
		}
	}
	return nil
}
