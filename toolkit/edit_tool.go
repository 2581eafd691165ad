package toolkit

import (
	"context"
	"slices"
	"time"

	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/toolkit/internal/textfile"
)

// editParameters are those of one edit.
func editParameters(required bool) parameters {
	return parameters{
		{name: "old_text", kind: text, about: "The exact text to replace, without line numbers.", required: required},
		{name: "new_text", kind: text, about: "What to put in its place.", required: required},
		{name: "replace_all", kind: boolean, about: "Replace every occurrence. Otherwise there must be just one."},
	}
}

var editsParameter = parameter{
	name:  "edits",
	kind:  list,
	about: "Several edits, in place of old_text and new_text. Each sees the result of those before it.",
	items: editParameters(true),
}

var editTool = tool{
	name: EditFile,
	run:  editFile,
	parameters: slices.Concat(
		parameters{pathParameter},
		editParameters(false),
		parameters{editsParameter, encodingParameter},
	),
	describe: described(
		"Replace a piece of text in a file, and leave the rest as it is. Of several edits, all are made or none.",
	),
}

const (
	maxEditable = 8 << 20
	maxEdited   = 4 * maxEditable
	// editTimeout is well within the time for which the lock holds.
	editTimeout = 10 * time.Second
)

func editFile(ctx context.Context, c *call) error {
	name := c.args.text("path")
	edits, err := editsIn(c.args)
	if err != nil {
		return err
	}
	encoding, err := textfile.ParseEncoding(c.args.text("encoding"))
	if err != nil {
		return err
	}

	// Over MCP, a model's edits of one file come at once, each on a lease of its own.
	if _, err := c.journal(ctx, nil, "lock"); err != nil {
		return err
	}
	defer c.unlock(ctx)
	info, err := c.statFile(ctx, name)
	if err != nil {
		return err
	}
	if info.Size > maxEditable {
		return refuse("%.200q is over %d MiB. Edit it with code.", name, maxEditable>>20)
	}
	data, err := c.lease.ReadFile(ctx, name)
	if err != nil {
		return aboutFile(name, err)
	}
	edited, count, err := applyEdits(ctx, data, encoding.ForFile(data), edits)
	if err != nil {
		return err
	}
	if err := c.store(ctx, name, edited, info.Mode.Perm()); err != nil {
		return err
	}
	c.say("Replacements made: %d.", count)
	return nil
}

func (c *call) unlock(ctx context.Context) {
	ctx, cancel := wait.CleanupContext(ctx, 15*time.Second)
	defer cancel()
	_, _ = c.journal(ctx, nil, "unlock") // Best effort: the lock expires in 30 s.
}

func editsIn(args arguments) ([]textfile.Edit, error) {
	items := args.list("edits")
	hasOne := args.text("old_text") != "" || args.text("new_text") != ""
	hasBoth := args.has("old_text") && args.has("new_text")
	switch {
	case len(items) > 0 && (hasOne || args.flag("replace_all")):
		return nil, refuse("With edits, put old_text, new_text and replace_all only in its items.")
	case len(items) == 0 && !hasBoth:
		return nil, refuse("Give old_text and new_text, or edits.")
	case len(items) == 0:
		items = []arguments{args}
	}
	var edits []textfile.Edit
	for _, item := range items {
		edit := textfile.Edit{Old: item.text("old_text"), New: item.text("new_text"), All: item.flag("replace_all")}
		edits = append(edits, edit)
	}
	return edits, nil
}

// applyEdits returns a file's new bytes, and how many replacements were made.
func applyEdits(
	ctx context.Context, data []byte, encoding textfile.Encoding, edits []textfile.Edit,
) (edited []byte, total int, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, editTimeout, refuse("The edits take too long. Make them with code."))
	defer cancel()
	content, err := encoding.Decode(data)
	if err != nil {
		return nil, 0, err
	}
	for i, edit := range edits {
		if err := context.Cause(ctx); err != nil {
			return nil, 0, err
		}
		var count int
		content, count, err = edit.Apply(content, maxEdited)
		if err != nil && len(edits) > 1 {
			return nil, 0, refuse("Edit %d of %d failed, so the file is unchanged: %v", i+1, len(edits), err)
		}
		if err != nil {
			return nil, 0, err
		}
		total += count
	}
	edited, err = encoding.Encode(content)
	return edited, total, err
}
