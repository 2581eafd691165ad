package toolkit

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/sandbind/sandbind/toolkit/internal/picture"
	"github.com/sandbind/sandbind/toolkit/internal/textfile"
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

// maxRead is how far into a file the tool reads.
const maxRead = 256 << 20

func readFile(ctx context.Context, c *call) error {
	name := c.args.text("path")
	first := cmp.Or(c.args.number("start_line"), 1)
	last := c.args.number("end_line")
	if last == 0 || last == -1 {
		last = math.MaxInt
	}
	if first < 1 || last < first {
		return refuse("Lines are counted from 1, and end_line may not be before start_line.")
	}
	encoding, err := textfile.ParseEncoding(c.args.text("encoding"))
	if err != nil {
		return err
	}
	info, err := c.statFile(ctx, name)
	if err != nil {
		return err
	}
	file, err := c.lease.Open(ctx, name)
	if err != nil {
		return aboutFile(name, err)
	}
	defer file.Close()

	content := bufio.NewReader(io.LimitReader(file, maxRead))
	start, err := content.Peek(512)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if picture.Is(start) {
		return c.showImage(ctx, content, fmt.Sprintf("%.200q, %d bytes", name, info.Size))
	}
	return c.sayLines(textfile.NewLines(content, encoding, c.cfg.MaxOutput), first, last, info.Size)
}

func (c *call) showImage(ctx context.Context, content io.Reader, about string) error {
	data, err := io.ReadAll(io.LimitReader(content, picture.MaxInput+1))
	if err != nil {
		return err
	}
	shown := c.addImage(ctx, data, about)
	c.result.IsError = !shown
	return nil
}

// sayLines tells as many of the lines from first to last as fit, of a file of the given size.
func (c *call) sayLines(lines *textfile.Lines, first, last int, size int64) error {
	var err error
	for err == nil && lines.Count() < first-1 {
		err = lines.Skip()
	}
	var shown strings.Builder
	for err == nil && lines.Count() < last {
		var line textfile.Line
		line, err = lines.Next()
		if err != nil {
			break
		}
		if shown.Len() > 0 && shown.Len()+len(line.Text) > c.cfg.MaxOutput {
			fmt.Fprintf(&shown, "[The file, of %d bytes, goes on. Read more with start_line %d.]", size, line.Number)
			break
		}
		if line.Cut {
			line.Text += " [The rest of this line is left out.]"
		}
		fmt.Fprintf(&shown, "%d\t%s\n", line.Number, line.Text)
	}
	c.say("%s", shown.String())
	if c.args.text("encoding") != "" && strings.ContainsRune(shown.String(), utf8.RuneError) {
		c.say("[\uFFFD may stand for bytes that are not valid in this encoding.]")
	}

	switch {
	case !errors.Is(err, io.EOF):
		return err
	case size > maxRead:
		c.say("[This tool reads only the first %d MiB of a file.]", maxRead>>20)
	case shown.Len() == 0:
		c.say("[The file has %d lines.]", lines.Count())
	}
	return nil
}
