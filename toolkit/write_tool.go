package toolkit

import (
	"context"

	"github.com/sandbind/sandbind/internal/guest/wire"
)

var writeTool = tool{
	name: WriteFile,
	run:  writeFile,
	parameters: parameters{
		pathParameter,
		{name: "content", kind: text, about: "All that the file is to hold.", required: true},
		encodingParameter,
	},
	describe: described("Make or overwrite a text file, and any missing folders."),
}

func writeFile(ctx context.Context, c *call) error {
	write := &wire.Write{Path: c.args.text("path"), Encoding: c.args.text("encoding"), Content: c.args.text("content")}
	if err := c.checkReach(ctx, write.Path); err != nil {
		return err
	}
	return c.askForText(ctx, wire.Call{Write: write})
}
