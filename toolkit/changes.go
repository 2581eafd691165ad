package toolkit

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

const maxPath = 4096

// changedFiles lists the first files that were made or changed during the call, and reports whether there are more.
func (c *call) changedFiles(ctx context.Context) (files []File, more bool, _ error) {
	since := cmp.Or(c.after.since, "call."+c.name+"/began")
	printed, err := c.journal(ctx, nil, append([]string{"changes", since}, c.reservedPaths()...)...)
	if err != nil {
		return nil, false, err
	}
	for entry := range strings.SplitSeq(strings.ToValidUTF8(string(printed), "\uFFFD"), "\x00") {
		number, name, _ := strings.Cut(entry, " ")
		size, err := strconv.ParseInt(number, 10, 64)
		if err == nil && len(name) < maxPath && len(files) <= maxFiles {
			files = append(files, File{Path: name, Size: size})
		}
	}
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return files[:min(len(files), maxFiles)], len(files) > maxFiles, nil
}

// reservedPaths returns the provider's own paths in the workspace.
func (c *call) reservedPaths() (names []string) {
	var provider providers.Reserved
	if !c.lease.As(&provider) {
		return nil
	}
	for _, reserved := range provider.ReservedPaths() {
		if name, inside := providerkit.Below(c.lease.Workdir(), reserved); inside {
			names = append(names, name)
		}
	}
	return names
}
