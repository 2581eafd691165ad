package toolkit

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

var editTool = tool{
	name: EditFile, run: editFile,
	parameters: []parameter{
		pathParameter,
		{"old_text", text, "The exact text to replace, without line numbers.", true},
		{"new_text", text, "What to put in its place.", true},
		{"replace_all", boolean, "Replace every occurrence. Otherwise there must be just one.", false},
	},
	describe: described("Replace a piece of text in a file, and leave the rest as it is."),
}

func editFile(ctx context.Context, c *call) error {
	// Models send several edits of one file at once.
	if _, err := c.journal(ctx, nil, "lock"); err != nil {
		return err
	}
	defer c.journal(context.WithoutCancel(ctx), nil, "unlock") //nolint:errcheck // or it lapses
	name := c.args.text("path")
	old := c.args.text("old_text")
	replacement := c.args.text("new_text")
	info, err := c.statFile(ctx, name)
	switch {
	case err != nil:
		return err
	case old == "":
		return refuse("old_text is empty.")
	case info.Size > largestEdit:
		return refuse("%.200q is over %d MiB. Edit it with code.", name, largestEdit>>20)
	}
	data, err := c.lease.ReadFile(ctx, name)
	if err != nil {
		return aboutFile(name, err)
	}
	edited, count, err := replace(string(data), old, replacement, c.args.flag("replace_all"))
	if err != nil {
		return err
	}
	return c.store(ctx, name, edited, info.Mode.Perm(), fmt.Sprintf("Replacements made: %d.", count))
}

const largestEdit = 8 << 20

// replace keeps a file's line ends, since read_file does not show carriage returns and the model cannot repeat them.
func replace(content, old, replacement string, all bool) (edited string, count int, _ error) {
	toLF := strings.NewReplacer("\r\n", "\n")
	pattern, err := regexp.Compile(strings.ReplaceAll(regexp.QuoteMeta(toLF.Replace(old)), "\n", `\r?\n`))
	if err != nil {
		return "", 0, refuse("old_text is too long.")
	}
	found := pattern.FindAllStringIndex(content, -1)
	count = len(found)
	switch {
	case count == 0:
		return "", 0, refuse(
			"old_text is not in the file. Read it again, and copy the text exactly, " +
				"with its spaces and without line numbers.",
		)
	case count > 1 && !all:
		return "", 0, refuse("old_text is in the file %d times. Add the lines around it, or set replace_all.", count)
	case !utf8.ValidString(content) && strings.ContainsFunc(old+replacement, func(r rune) bool {
		return r > unicode.MaxASCII
	}):
		return "", 0, refuse("The file is not UTF-8, so this tool can edit only its ASCII. Edit it with code.")
	case len(content)+count*len(replacement) > 4*largestEdit:
		return "", 0, refuse("The file would grow too large. Edit it with code.")
	}
	line, _, _ := strings.Cut(content[found[0][0]:], "\n")
	if strings.HasSuffix(line, "\r") || strings.HasSuffix(content[:found[0][0]], "\r\n") {
		replacement = strings.ReplaceAll(toLF.Replace(replacement), "\n", "\r\n")
	}
	return pattern.ReplaceAllLiteralString(content, replacement), count, nil
}
