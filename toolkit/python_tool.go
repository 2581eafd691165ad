package toolkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/python"
)

var pythonTool = tool{
	name:       Python,
	run:        runPython,
	parameters: parameters{{name: "code", kind: text, about: "The code of one cell.", required: true}},
	describe: func(k *Kit) string {
		return fmt.Sprintf(
			"Run Python in the workspace, as a notebook's cell. Variables, imports and functions last between calls. "+
				"You get what it prints and the value of its last expression. Open matplotlib figures, "+
				"and images or tables passed to display(), are shown. "+
				"Top-level await and lines such as `!ls` and `%%timeit` work; input() does not. "+
				"A cell is interrupted after %v.%s%s",
			k.cfg.PythonTimeout,
			k.found.aboutPython(),
			k.aboutNetwork(),
		)
	},
}

// cellCaller is a lease on which a cell is part of a call.
type cellCaller struct {
	*lifecycle.Lease
	call *call
}

func (s cellCaller) As(target any) bool { return providerkit.As[guest.CellRunner](target, s) }

func (s cellCaller) RunCell(ctx context.Context, cell wire.Cell, opts guest.Options) (wire.CellResult, error) {
	err := s.call.ask(ctx, wire.Call{Cell: &cell}, opts)
	return *cmp.Or(s.call.outcome.Cell, &wire.CellResult{}), err
}

func runPython(ctx context.Context, c *call) error {
	const streamed = 1 << 20
	r, err := python.Run(ctx, cellCaller{c.lease, c}, python.Cell{
		Code:      c.args.text("code"),
		Output:    c.stream,
		Timeout:   c.cfg.PythonTimeout,
		MaxOutput: streamed,
		Program:   c.cfg.PythonProgram,
		MaxSaved:  c.cfg.PythonMaxSaved,
	})
	if errors.Is(err, providers.ErrInvalid) {
		return refuse("%v", err)
	}
	if c.outcome.Problem != "" {
		return err
	}
	c.cell = r
	if r.LateOutput != "" {
		c.say("[Printed since the last cell:]\n%s\n[This cell:]", cutPrinted(r.LateOutput, c.cfg.MaxOutput/4))
	}
	printed := newOutput(c.cfg.MaxOutput)
	printed.add([]byte(cutBytes(r.Output, 4*streamed))) // Only a forged one is longer.
	printed.dropped = max(0, r.OutputSize-streamed)
	printed.finish()
	c.sayOutput(printed, r.OutputFile, r.OutputFileSize == r.OutputSize)
	c.sayDisplays(ctx, r)
	if r.Exception != nil {
		c.fail("%s", cutPrinted(r.Exception.Traceback, c.cfg.MaxOutput/2))
	}
	if r.End != python.Finished && r.End != python.Raised && r.End != "" {
		c.fail("[%s]", describeEnd(r, c.cfg))
	}
	return err
}

func (c *call) sayDisplays(ctx context.Context, r python.Result) {
	room := c.cfg.MaxOutput
	for _, d := range r.Displays {
		if d.Text == r.Value {
			r.Value = ""
		}
		if image := d.PNG; len(image) > 0 || len(d.JPEG) > 0 {
			if len(image) == 0 {
				image = d.JPEG
			}
			c.addImage(ctx, image, cutPrinted(d.Text, 200))
			continue
		}
		shown := cutPrinted(cmp.Or(d.Markdown, d.Text), max(room, 200))
		if d.HTML+d.Markdown+d.LaTeX+d.SVG == "" {
			c.say("%s", shown)
		} else {
			c.result.Displays = append(c.result.Displays, d)
			c.tellModel("%s", shown)
		}
		room -= len(shown)
	}
	c.say("%s", cutPrinted(r.Value, max(room, 200)))
	if r.DisplaysDropped > 0 {
		c.say("[%d more displays were dropped.]", r.DisplaysDropped)
	}
}

func describeEnd(r python.Result, cfg Config) string {
	told := map[python.End]string{
		python.TimedOut:  fmt.Sprintf("The cell was stopped at its time limit of %v", cfg.PythonTimeout),
		python.Cancelled: "The cell was stopped on request",
		python.Crashed:   "The cell crashed",
		python.Lost:      "Python was ended while the cell ran, so it may have run in part",
	}[r.End]
	if r.Detail != "" {
		told += ": " + cutPrinted(r.Detail, 300)
	}
	if r.VariablesLost {
		return told + ". The next cell gets those variables from before this one that could be saved."
	}
	return told + ". The variables are kept."
}
