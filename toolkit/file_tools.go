package toolkit

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/providers"
)

var pathParameter = parameter{"path", text, "The file's path, relative to the workspace.", true}

func described(description string) func(*Kit) string { return func(*Kit) string { return description } }

var readTool = tool{
	name:     ReadFile,
	run:      readFile,
	readOnly: true,
	parameters: []parameter{
		pathParameter,
		{"start_line", integer, "The first line to read, counted from 1.", false},
		{"end_line", integer, "The last line to read.", false},
	},
	describe: described(
		"Read a text file, or a range of its lines. Each comes after its number and a tab. A PNG, JPEG, " +
			"GIF or WebP is shown as an image.",
	),
}

var writeTool = tool{
	name: WriteFile, run: writeFile,
	parameters: []parameter{pathParameter, {"content", text, "All that the file is to hold.", true}},
	describe:   described("Make or overwrite a text file, and any missing folders."),
}

var listTool = tool{
	name:     ListFiles,
	run:      listFiles,
	readOnly: true,
	parameters: []parameter{
		{"path", text, "The folder. The default is the workspace.", false},
		{"depth", integer, "How many levels to list, from 1 to 10. The default is 2.", false},
	},
	describe: described("List a folder's files, with their sizes in bytes. Folders end in a slash."),
}

// aboutFile turns an error into a refusal, if it is the path's fault.
func aboutFile(name string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return refuse("%.200q does not exist.", name)
	case errors.Is(err, fs.ErrPermission):
		return refuse("%.200q may not be used so: permission denied.", name)
	case errors.Is(err, providers.ErrInvalid) && (path.IsAbs(name) || strings.HasPrefix(name, "..")):
		return refuse(
			"%.200q cannot be used: this tool may be limited to the workspace. Give a relative path, or use code.",
			name,
		)
	case errors.Is(err, providers.ErrInvalid):
		return refuse(
			"%.200q cannot be used: it is a folder where a file is needed, or the other way round, or is no path.",
			name,
		)
	}
	return err
}

// statFile refuses a pipe or a device, which might never end.
func (c *call) statFile(ctx context.Context, name string) (providers.FileInfo, error) {
	info, err := c.lease.Stat(ctx, name)
	if err == nil && !info.Mode.IsRegular() {
		return info, refuse("%.200q is a folder or a special file.", name)
	}
	return info, aboutFile(name, err)
}

func readFile(ctx context.Context, c *call) error {
	name := c.args.text("path")
	first := cmp.Or(c.args.number("start_line"), 1)
	last := c.args.number("end_line")
	if first < 1 || last != 0 && last < first {
		return refuse("Lines are counted from 1, and end_line may not be before start_line.")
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
	content := bufio.NewReaderSize(io.LimitReader(file, furthestRead), c.cfg.MaxOutput)
	switch start, err := content.Peek(512); {
	case err != nil && err != io.EOF:
		return err
	case imageType(start) != "" && bytes.ContainsFunc(start, func(r rune) bool { return r < '\t' }):
		if info.Size > largestImage {
			return refuse(
				"%.200q is over %d MiB. Make a smaller copy, as display(PIL.Image.open(path)) does in Python.",
				name,
				largestImage>>20,
			)
		}
		image, err := io.ReadAll(io.LimitReader(content, largestImage+1))
		c.addImage(image, fmt.Sprintf("%.200q, %d bytes", name, info.Size))
		return err
	case bytes.IndexByte(start, 0) >= 0:
		return refuse("%.200q has %d bytes, and is not UTF-8 text or an image. Read it with code.", name, info.Size)
	}
	return c.sayLines(content, first, last, info.Size)
}

const furthestRead = 256 << 20

func (c *call) sayLines(content *bufio.Reader, first, last int, size int64) error {
	var shown strings.Builder
	defer func() { c.say("%s", strings.ToValidUTF8(shown.String(), "\uFFFD")) }()
	for number := 1; last == 0 || number <= last; number++ {
		line, long, err := content.ReadLine()
		switch {
		case err == io.EOF && size > furthestRead:
			shown.WriteString("[This tool reads only the first 256 MiB of a file.]")
		case err == io.EOF && shown.Len() == 0:
			fmt.Fprintf(&shown, "[The file has %d lines.]", number-1)
		case err != nil && err != io.EOF:
			return err
		case err == nil && shown.Len() > 0 && shown.Len()+len(line) > c.cfg.MaxOutput:
			fmt.Fprintf(&shown, "[The file, of %d bytes, goes on. Read more with start_line %d.]", size, number)
			return nil
		case err == nil && number >= first && long:
			fmt.Fprintf(&shown, "%d\t%s [The rest of this line is left out.]\n", number, line)
		case err == nil && number >= first:
			fmt.Fprintf(&shown, "%d\t%s\n", number, line)
		}
		for long && err == nil {
			_, long, err = content.ReadLine()
		}
		if err == io.EOF {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

func writeFile(ctx context.Context, c *call) error {
	name := c.args.text("path")
	mode := fs.FileMode(0o644)
	if info, err := c.lease.Stat(ctx, name); err == nil {
		mode = info.Mode.Perm()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return aboutFile(name, err)
	}
	return c.store(ctx, name, c.args.text("content"), mode, "Written.")
}

func (c *call) store(ctx context.Context, name, content string, mode fs.FileMode, done string) error {
	err := c.lease.WriteFile(ctx, name, []byte(content), mode)
	if errors.Is(err, providers.ErrCapacity) && providers.RetryAfter(err) == 0 {
		return refuse("The sandbox's disk is full.")
	} else if err == nil {
		c.say("%s", done)
	}
	return aboutFile(name, err)
}

// listFiles goes level by level, so that a limit cuts what is deepest.
func listFiles(ctx context.Context, c *call) error {
	const mostFolders = 50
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
	queue := []folder{{top, 1}}
	whole := true
	for i := 0; i < len(queue) && whole; i++ {
		entries, err := c.lease.ReadDir(ctx, queue[i].path)
		if err = aboutFile(top, err); err != nil && (i == 0 || !errors.As(err, new(refusal))) {
			return err
		}
		for _, entry := range entries {
			name := path.Join(queue[i].path, entry.Name)
			line := fmt.Sprintf("%s\t%d", quoteIfOdd(name), entry.Size)
			if entry.Name == ".sandbind" {
				continue
			} else if entry.Mode.IsDir() {
				line = quoteIfOdd(name + "/")
			}
			generated := slices.Contains([]string{".git", "node_modules", ".venv", "__pycache__", ".cache"}, entry.Name)
			if entry.Mode.IsDir() && queue[i].level < depth && !generated {
				queue = append(queue, folder{name, queue[i].level + 1})
			}
			room -= len(line) + 1
			if room < 0 {
				break
			}
			lines = append(lines, line)
		}
		whole = room >= 0 && (i+1 < mostFolders || i+1 == len(queue))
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
