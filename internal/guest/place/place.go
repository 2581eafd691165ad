// Package place says where a sandbox's guest is. Importing it does not link the guest's programs.
package place

import (
	"path"

	"github.com/sandbind/sandbind/providers"
)

// Folders returns where the guest may be. The first has its state. The others are for when that is full, or lets no
// program run. In the one that has its socket, the link "guest" names the program that is running.
func Folders(s providers.Sandbox) []string {
	var detacher providers.Detacher
	if s.As(&detacher) {
		return []string{path.Join(detacher.StateDir(), "sandbind")}
	}
	return []string{"/var/tmp/sandbind", "/dev/shm/sandbind", "/tmp/sandbind"}
}
