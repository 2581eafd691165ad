package toolkit

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/internal/picture"
	"github.com/sandbind/sandbind/toolkit/python"
)

// Result is a tool's answer. Its text is UTF-8 with no NUL, and what was printed is as a terminal would leave it.
type Result struct {
	// Text is for the model, and stands alone: it has the notices, and names the images and the files.
	Text string `json:"text"`
	// Output is for the host's own page: it is Text without what the fields below have, and without advice for the
	// model, such as a command's handle.
	Output string `json:"output,omitempty"`
	// IsError means that the call was wrong, or failed. A command's non-zero exit is no such error.
	IsError bool `json:"is_error,omitempty"`
	// Remembered means that the call was made before, with the same [Call.ID], and this is the result of its one run.
	Remembered bool `json:"remembered,omitempty"`
	// ExitCode is that of a command which has ended by itself.
	ExitCode int `json:"exit_code,omitempty"`
	// Yielded means that its command is still running.
	Yielded bool `json:"yielded,omitempty"`
	// Images has up to 8, of 6 MiB in all.
	Images []Image `json:"images,omitempty"`
	// Displays has a cell's rich results other than Images, such as tables, for the host's own page.
	Displays []python.Display `json:"displays,omitempty"`
	// Files has the first 100 files in the workspace that were made or changed meanwhile, apart from caches and .git.
	Files []File `json:"files,omitempty"`
	// Deleted has the first 100 that were deleted meanwhile. A folder ends in a slash, and stands for all that it held.
	Deleted []string `json:"deleted,omitempty"`
	// Notices tell what has become of the session's files, variables and processes since the model last heard.
	Notices []string `json:"notices,omitempty"`
	// Link is the Preview tool's.
	Link string `json:"link,omitempty"`
}

// Image is a whole PNG or JPEG, of up to 2,000 pixels a side and 3 MiB.
type Image struct {
	MIMEType string `json:"mime_type"`
	Data     []byte `json:"data"`
}

// File is a file's path in the workspace, and its size.
type File struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
}

const (
	maxImages     = 8
	maxImageBytes = 6 << 20
	maxFiles      = wire.MaxChanges
	maxPath       = 4096
	maxNotice     = 4000
)

// noOutput stands for an empty text, which models' APIs refuse.
const noOutput = "[No output.]"

func refusedResult(err error) Result {
	return Result{Text: err.Error(), Output: err.Error(), IsError: true}
}

// say adds a part to both Text and Output.
func (c *call) say(format string, args ...any) {
	part := fmt.Sprintf(format, args...)
	c.sayApart(part, part)
}

// sayApart adds one wording of a part to Text, and another to Output.
func (c *call) sayApart(toModel, toUser string) {
	if toModel = strings.TrimSuffix(toModel, "\n"); toModel != "" {
		c.parts = append(c.parts, toModel)
		c.shown = append(c.shown, strings.TrimSuffix(toUser, "\n"))
	}
}

// tellModel adds a part to Text alone: what another field of the result has, or advice that only a model can take.
func (c *call) tellModel(format string, args ...any) {
	c.parts = append(c.parts, fmt.Sprintf(format, args...))
}

func (c *call) fail(format string, args ...any) {
	c.say(format, args...)
	c.result.IsError = true
}

func (c *call) notice(format string, args ...any) {
	notice := cut(fmt.Sprintf(format, args...), maxNotice)
	c.result.Notices = append(c.result.Notices, notice)
}

// addImage adds an image that a model's API will take, or says why not. It reports whether it has added one.
func (c *call) addImage(ctx context.Context, data []byte, about string) bool {
	fitted, err := c.fitImage(ctx, data)
	if err != nil {
		c.say("[An image is not shown, since %v: %s]", err, about)
		return false
	}
	if fitted.FirstFrame {
		about += ". If it is animated, this is its first frame"
	}
	if fitted.Turned {
		about += ". It is turned upright by its Exif data, which code must apply too"
	}
	if from := fitted.Original; from.X > 0 {
		about += fmt.Sprintf(". It is scaled down from %d×%d pixels: to see detail, crop it with code", from.X, from.Y)
	}
	c.result.Images = append(c.result.Images, Image{MIMEType: fitted.MIMEType, Data: fitted.Data})
	c.tellModel("[Image %d: %s]", len(c.result.Images), about)
	return true
}

// fitImage counts the images that fail too, since each takes time to decode.
func (c *call) fitImage(ctx context.Context, data []byte) (picture.Picture, error) {
	c.imagesTried++
	if c.imagesTried > maxImages {
		return picture.Picture{}, fmt.Errorf("a result has only the first %d", maxImages)
	}
	fitted, err := picture.Fit(ctx, data)
	total := len(fitted.Data)
	for _, earlier := range c.result.Images {
		total += len(earlier.Data)
	}
	if err == nil && total > maxImageBytes {
		err = fmt.Errorf("a result's images are limited to %d MiB", maxImageBytes>>20)
	}
	return fitted, err
}

// compose makes the result's text, once the call has ended.
func (c *call) compose() {
	if len(c.parts) == 0 {
		c.tellModel(noOutput)
	}
	c.sayChanges()
	var notices []string
	for _, notice := range c.result.Notices {
		notices = append(notices, "[Notice: "+notice+"]")
	}
	c.result.Text = strings.Join(append(notices, c.parts...), "\n")
	c.result.Output = strings.Join(c.shown, "\n")
	c.bound()
}

func (c *call) sayChanges() {
	changes := c.outcome.Changes
	for _, f := range firstOf(changes.Files, maxFiles) {
		c.result.Files = append(c.result.Files, File(f))
	}
	c.result.Deleted = changes.Deleted
	c.boundPaths()
	var made, deleted []string
	for _, f := range c.result.Files {
		made = append(made, fmt.Sprintf("%.200q (%d bytes)", f.Path, f.Size))
	}
	for _, name := range c.result.Deleted {
		deleted = append(deleted, fmt.Sprintf("%.200q", name))
	}
	c.sayFirst("Files made or changed", made, changes.MoreFiles)
	c.sayFirst("Deleted", deleted, changes.MoreDeleted)
	if changes.Partial {
		c.tellModel("[The workspace has too many files to look at all, so others may have changed.]")
	}
}

func (c *call) sayFirst(heading string, names []string, hasMore bool) {
	const maxNamed = 20
	if hasMore || len(names) > maxNamed {
		names = append(firstOf(names, maxNamed), "and more")
	}
	if len(names) > 0 {
		c.tellModel("[%s: %s]", heading, strings.Join(names, ", "))
	}
}

// partial returns what a call had said when it failed. Its notices wait for a result that the model will get.
func (c *call) partial() Result {
	c.result = Result{Text: strings.Join(c.parts, "\n"), Output: strings.Join(c.shown, "\n")}
	c.bound()
	return c.result
}

// markRemembered tells the model how a result comes from an earlier call.
func (c *call) markRemembered(how string) {
	c.result.Remembered = true
	c.result.Text = "[" + how + " To run it anew, change its arguments, as by adding a comment.]\n" + c.result.Text
}

// bound holds a result to its contract.
func (c *call) bound() {
	r := &c.result
	limit := 4*c.cfg.MaxOutput + 64<<10
	r.Text = cut(r.Text, limit)
	r.Output = cut(r.Output, limit)
	c.boundPaths()
	for i, notice := range r.Notices {
		r.Notices[i] = cut(notice, 2*maxNotice)
	}
	for i := range r.Displays {
		d := &r.Displays[i]
		for _, form := range []*string{&d.Text, &d.HTML, &d.Markdown, &d.LaTeX, &d.SVG} {
			*form = storable(*form)
		}
	}
}

func (c *call) boundPaths() {
	r := &c.result
	r.Files = slices.DeleteFunc(firstOf(r.Files, maxFiles), func(f File) bool { return !isPath(f.Path) })
	r.Deleted = slices.DeleteFunc(firstOf(r.Deleted, maxFiles), func(name string) bool {
		return !isPath(strings.TrimSuffix(name, "/"))
	})
}

func isPath(name string) bool {
	return fs.ValidPath(name) && len(name) < maxPath && !strings.ContainsRune(name, 0)
}

// storable returns text that any database takes: UTF-8, with no NUL.
func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

// cutBytes keeps the head and the tail of a text.
func cutBytes(text string, limit int) string {
	kept := providers.NewOutputBuffer(limit/2, limit/2)
	_, _ = io.WriteString(kept, text) // It never fails.
	return kept.String()
}

// cut is cutBytes, and makes the text storable.
func cut(text string, limit int) string { return storable(cutBytes(text, limit)) }

// cutPrinted is cut for what a program has printed.
func cutPrinted(printed string, limit int) string {
	// A terminal can make text many times longer, so only the ends are given to one.
	const maxRedrawn = 16
	o := newOutput(limit)
	o.add([]byte(cutBytes(printed, maxRedrawn*limit)))
	o.finish()
	return o.kept.String()
}
