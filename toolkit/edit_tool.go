package toolkit

import (
	"context"
	"slices"

	"github.com/sandbind/sandbind/internal/guest/wire"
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

func editFile(ctx context.Context, c *call) error {
	edit := &wire.Edit{Path: c.args.text("path"), Encoding: c.args.text("encoding")}
	var err error
	edit.Replacements, err = replacementsIn(c.args)
	if err != nil {
		return err
	}
	if err := c.checkReach(ctx, edit.Path); err != nil {
		return err
	}
	return c.askForText(ctx, wire.Call{Edit: edit})
}

func replacementsIn(args arguments) ([]wire.Replacement, error) {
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
	var edits []wire.Replacement
	for _, item := range items {
		edit := wire.Replacement{Old: item.text("old_text"), New: item.text("new_text"), All: item.flag("replace_all")}
		edits = append(edits, edit)
	}
	return edits, nil
}
