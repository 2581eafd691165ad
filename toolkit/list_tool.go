package toolkit

import (
	"cmp"
	"context"

	"github.com/sandbind/sandbind/internal/guest/wire"
)

var listTool = tool{
	name:     ListFiles,
	run:      listFiles,
	readOnly: true,
	parameters: parameters{
		{name: "path", kind: text, about: "The folder. The default is the workspace."},
		{name: "depth", kind: integer, about: "How many levels to list, from 1 to 10. The default is 2."},
	},
	describe: described("List a folder's files, with their sizes in bytes. Folders end in a slash."),
}

func listFiles(ctx context.Context, c *call) error {
	request := &wire.List{
		Path:  cmp.Or(c.args.text("path"), "."),
		Depth: cmp.Or(c.args.number("depth"), 2),
		Room:  c.cfg.MaxOutput,
	}
	if request.Depth < 1 || request.Depth > 10 {
		return refuse("depth must be from 1 to 10.")
	}
	if err := c.checkReach(ctx, request.Path); err != nil {
		return err
	}
	return c.askForText(ctx, wire.Call{List: request})
}
