package toolkit

import (
	"cmp"
	"context"

	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	maxContext = 10
	maxPattern = 4 << 10
)

var searchTool = tool{
	name:     Search,
	run:      search,
	readOnly: true,
	parameters: parameters{
		{
			name:  "pattern",
			kind:  text,
			about: "A regular expression (RE2) to find in each line. Leave it out to find files.",
		},
		{
			name: "glob",
			kind: text,
			about: "Only files that match, such as *.py or src/**/*.{js,ts}. " +
				"With no slash it matches names at any depth.",
		},
		{name: "path", kind: text, about: "The folder or file to search. The default is the workspace."},
		{name: "ignore_case", kind: boolean, about: "Let capitals and small letters match each other."},
		{name: "context", kind: integer, about: "How many lines to show before and after each match, up to 10."},
		{
			name:  "include_ignored",
			kind:  boolean,
			about: "Also search what git ignores, and folders such as node_modules.",
		},
		encodingParameter,
	},
	describe: described(
		"Find lines by a pattern, as path:line:text, or files by a glob, or lines in such files. " +
			"It leaves out what .gitignore does, dependencies and binary files.",
	),
}

func search(ctx context.Context, c *call) error {
	request := &wire.Search{
		Path:           cmp.Or(c.args.text("path"), "."),
		Pattern:        c.args.text("pattern"),
		Glob:           c.args.text("glob"),
		Encoding:       c.args.text("encoding"),
		IgnoreCase:     c.args.flag("ignore_case"),
		IncludeIgnored: c.args.flag("include_ignored"),
		Context:        c.args.number("context"),
		Room:           c.cfg.MaxOutput,
	}
	switch {
	case request.Pattern == "" && request.Glob == "":
		return refuse("Give a pattern, a glob, or both.")
	case len(request.Pattern)+len(request.Glob) > maxPattern:
		return refuse("The pattern and the glob are over %d KiB long.", maxPattern>>10)
	case request.Context < 0 || request.Context > maxContext:
		return refuse("context must be from 0 to %d.", maxContext)
	}
	if err := c.checkReach(ctx, request.Path); err != nil {
		return err
	}
	return c.askForText(ctx, wire.Call{Search: request})
}
