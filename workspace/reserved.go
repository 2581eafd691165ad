package workspace

import (
	"path"
	"slices"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// reserved returns the provider's own paths that lie inside the folder dir, relative to it.
func (r *remote) reserved(dir string) (names []string) {
	var own providers.Reserved
	if !r.sandbox.As(&own) {
		return nil
	}
	if !path.IsAbs(dir) {
		dir = path.Join(r.root, dir)
	}
	for _, abs := range own.ReservedPaths() {
		if name, inside := providerkit.Below(path.Clean(dir), abs); inside && name != "." {
			names = append(names, name)
		}
	}
	return names
}

// skip takes the named entries out of a plan, with all that they hold, and lists those that it had as skipped.
func (p *plan) skip(names []string) {
	for _, name := range names {
		before := len(p.items)
		p.items = slices.DeleteFunc(slices.Clone(p.items), func(it item) bool {
			_, inside := providerkit.Below(name, it.name)
			return inside
		})
		if len(p.items) < before {
			p.skipped = append(p.skipped, name)
		}
	}
}
