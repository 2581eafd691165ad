package toolkit

import (
	"context"
	"errors"
	"io/fs"

	"github.com/sandbind/sandbind/toolkit/internal/textfile"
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
	name := c.args.text("path")
	encoding, err := textfile.ParseEncoding(c.args.text("encoding"))
	if err != nil {
		return err
	}
	content, err := encoding.EncodeNew(c.args.text("content"))
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	info, err := c.lease.Stat(ctx, name)
	if err == nil {
		mode = info.Mode.Perm()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return aboutFile(name, err)
	}
	if err := c.store(ctx, name, content, mode); err != nil {
		return err
	}
	c.say("Written.")
	return nil
}
