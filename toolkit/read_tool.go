package toolkit

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

var readTool = tool{
	name:     ReadFile,
	run:      readFile,
	readOnly: true,
	parameters: parameters{
		pathParameter,
		{name: "start_line", kind: integer, about: "The first line to read, counted from 1."},
		{name: "end_line", kind: integer, about: "The last line to read."},
		encodingParameter,
	},
	describe: described(
		"Read a text file, or a range of its lines. Each comes after its number and a tab. A PNG, JPEG, " +
			"GIF or WebP is shown as an image.",
	),
}

func readFile(ctx context.Context, c *call) error {
	read := &wire.ReadFile{
		Path:     c.args.text("path"),
		Encoding: c.args.text("encoding"),
		First:    cmp.Or(c.args.number("start_line"), 1),
		Last:     c.args.number("end_line"),
		Room:     c.cfg.MaxOutput,
	}
	if read.Last == 0 || read.Last == -1 {
		read.Last = math.MaxInt32
	}
	if read.First < 1 || read.Last < read.First {
		return refuse("Lines are counted from 1, and end_line may not be before start_line.")
	}
	if err := c.checkReach(ctx, read.Path); err != nil {
		return err
	}
	var image []byte
	take := func(_ int64, data []byte) error {
		image = append(image, data...)
		return nil
	}
	if err := c.ask(ctx, wire.Call{Read: read}, guest.Options{Output: take, MaxOutput: wire.MaxImage}); err != nil {
		return err
	}
	c.sayText()
	if c.outcome.Image && c.outcome.Problem == "" {
		shown := c.addImage(ctx, image, fmt.Sprintf("%.200q, %d bytes", read.Path, c.outcome.ImageSize))
		c.result.IsError = !shown
	}
	return nil
}
