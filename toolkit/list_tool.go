package toolkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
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

// listFiles goes level by level, so that a limit cuts what is deepest.
func listFiles(ctx context.Context, c *call) error {
	const maxFolders = 50
	top := path.Clean(cmp.Or(c.args.text("path"), "."))
	depth := cmp.Or(c.args.number("depth"), 2)
	if depth < 1 || depth > 10 {
		return refuse("depth must be from 1 to 10.")
	}
	type folder struct {
		path  string
		level int
	}
	var lines []string
	room := c.cfg.MaxOutput
	folders := []folder{{top, 1}}
	whole := true
	for i := 0; i < len(folders) && whole; i++ {
		entries, err := c.lease.ReadDir(ctx, folders[i].path)
		err = aboutFile(top, err)
		if err != nil && (i == 0 || !errors.As(err, new(refusal))) {
			return err
		}
		for _, entry := range entries {
			name := path.Join(folders[i].path, entry.Name)
			line := fmt.Sprintf("%s\t%d", quoteIfOdd(name), entry.Size)
			if entry.Name == ".sandbind" {
				continue
			} else if entry.Mode.IsDir() {
				line = quoteIfOdd(name + "/")
			}
			generated := slices.Contains([]string{".git", "node_modules", ".venv", "__pycache__", ".cache"}, entry.Name)
			if entry.Mode.IsDir() && folders[i].level < depth && !generated {
				folders = append(folders, folder{name, folders[i].level + 1})
			}
			room -= len(line) + 1
			if room < 0 {
				break
			}
			lines = append(lines, line)
		}
		whole = room >= 0 && (i+1 < maxFolders || i+1 == len(folders))
	}
	slices.Sort(lines)
	c.say("%s", cmp.Or(strings.Join(lines, "\n"), "[The folder is empty.]"))
	if !whole {
		c.say("[There is more. List a folder further down.]")
	}
	return nil
}

func quoteIfOdd(name string) string {
	if quoted := fmt.Sprintf("%q", name); quoted[1:len(quoted)-1] != name {
		return quoted
	}
	return name
}
