package toolkit

import (
	"context"
	"errors"
	"path"
	"strings"

	"github.com/sandbind/sandbind/internal/guest/place"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

var (
	pathParameter = parameter{
		name:     "path",
		kind:     text,
		about:    "The file's path, relative to the workspace.",
		required: true,
	}
	encodingParameter = parameter{
		name:  "encoding",
		kind:  text,
		about: "The file's encoding, such as windows-1252 or gbk. The default is UTF-8.",
	}
)

// checkReach refuses a path outside the workspace that the provider's own file calls refuse. Where commands are not
// confined, a kit with only file tools then still reaches nothing of the host's.
func (c *call) checkReach(ctx context.Context, name string) error {
	if name == "~" || strings.HasPrefix(name, "~/") {
		return refuse("%.200q cannot be used: only the shell knows ~. Give a path from the workspace, or from /.", name)
	}
	abs, err := providerkit.Resolve(c.lease.Workdir(), name)
	if err != nil {
		return refuse("%.200q cannot be used: it is no path.", name)
	}
	for _, allowed := range []string{c.lease.Workdir(), path.Join(place.Folders(c.lease)[0], wire.InputsFolder)} {
		if _, isInside := providerkit.Below(allowed, abs); isInside {
			return nil
		}
	}
	if _, err := c.lease.Stat(ctx, abs); errors.Is(err, providers.ErrInvalid) {
		return refuse(
			"%.200q cannot be used: this tool may be limited to the workspace. Give a relative path, or use code.",
			name,
		)
	}
	return nil
}
