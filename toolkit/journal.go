package toolkit

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/internal/folders"
)

var (
	//go:embed journal.sh
	journalSource string
	journalScript = shell.Script(journalSource)
)

// opening is what the journal says as a call begins. None of it is trusted.
type opening struct {
	tried, restarted, hasBash, hasServices bool
	told                                   string
	// yielded has how much of each command's output the model has heard, by its handle.
	yielded map[string]int64
	result  []byte
}

// closing is what the journal is to note.
type closing struct {
	// yielded has pairs of a command's name and its state, which is empty once the model has heard of its end.
	yielded []string
	// since names the file that is as old as the last listing of changes, if that was not this call's beginning.
	since string
}

var handlePattern = regexp.MustCompile(`^(` + commandPrefix + `[0-9a-f]{16})@[0-9a-f]{16}$`)

func nameOf(handle string) string {
	name, _, _ := strings.Cut(handle, "@")
	return name
}

func (c *closing) noteYielded(handle string, heard int64) {
	c.yielded = append(c.yielded, nameOf(handle), fmt.Sprint(handle, " ", heard))
}

func (c *closing) noteEnded(handle string) { c.yielded = append(c.yielded, nameOf(handle), "") }

const longestAnswer = 64 << 20

func (c *call) journal(ctx context.Context, stdin io.Reader, args ...string) ([]byte, error) {
	common := []string{folders.Calls(c.lease), c.lease.Workdir(), c.name}
	program := shell.Run("sh", journalScript, slices.Concat(common, args)...)
	var printed bytes.Buffer
	_, err := c.lease.Exec(ctx, providers.Command{
		Args: program.Argv, Env: program.Env, Dir: "/", Stdin: stdin,
		Stdout: providerkit.WriterFunc(func(p []byte) (int, error) {
			if printed.Len()+len(p) > longestAnswer {
				return 0, fmt.Errorf("the journal's answer is over %d bytes long", longestAnswer)
			}
			return printed.Write(p)
		}),
	})
	return printed.Bytes(), err
}

// open notes that the call has been tried. If it is patient, it gives an earlier try three seconds to finish.
func (c *call) open(ctx context.Context, patient bool) (o opening, _ error) {
	timeout := "0"
	if patient {
		timeout = "30"
	}
	printed, err := c.journal(ctx, nil, "open", timeout)
	o.yielded = map[string]int64{}
	for len(printed) > 0 && err == nil {
		var line []byte
		line, printed, _ = bytes.Cut(printed, []byte("\n"))
		switch word, rest, _ := strings.Cut(string(line), " "); word {
		case "tried":
			o.tried = true
		case "restarted":
			o.restarted = true
		case "bash":
			o.hasBash = true
		case "services":
			o.hasServices = true
		case "told":
			o.told = rest
		case "yielded":
			handle, number, _ := strings.Cut(rest, " ")
			heard, err := strconv.ParseUint(number, 10, 60)
			if err == nil && handlePattern.MatchString(handle) && len(o.yielded) < 256 {
				o.yielded[handle] = int64(heard)
			}
		case "unwritable":
			err = fmt.Errorf("%w: the sandbox's /var/tmp is missing, full or read-only", providers.ErrCapacity)
		case "result":
			o.result = printed
			printed = nil
		}
	}
	return o, err
}

func (c *call) close(ctx context.Context, remember bool) error {
	var result io.Reader
	if remember {
		encoded, _ := json.Marshal(c.result) // it has only text, numbers and bytes
		result = bytes.NewReader(encoded)
	}
	args := append([]string{"close", c.heard.String(), strconv.FormatBool(remember)}, c.after.yielded...)
	_, err := c.journal(ctx, result, args...)
	return err
}

const mostFiles = 100

func (f File) isOutside() bool { return !fs.ValidPath(f.Path) }

func (c *call) changedFiles(ctx context.Context) (files []File, more bool, _ error) {
	args := []string{"changes", "call." + c.name + "/began"}
	if c.after.since != "" {
		args[1] = c.after.since
	}
	if own := providers.Reserved(nil); c.lease.As(&own) {
		for _, reserved := range own.ReservedPaths() {
			if name, inside := providerkit.Below(c.lease.Workdir(), reserved); inside {
				args = append(args, name)
			}
		}
	}
	printed, err := c.journal(ctx, nil, args...)
	for entry := range strings.SplitSeq(strings.ToValidUTF8(string(printed), "\uFFFD"), "\x00") {
		number, name, _ := strings.Cut(entry, " ")
		if size, err := strconv.ParseInt(number, 10, 64); err == nil && len(name) < 4096 && len(files) <= mostFiles {
			files = append(files, File{name, size})
		}
	}
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return files[:min(len(files), mostFiles)], len(files) > mostFiles, err
}

// cut keeps the head and the tail of a text, and makes it UTF-8.
func cut(text string, limit int) string {
	kept := providers.NewOutputBuffer(limit/2, limit/2)
	_, _ = io.WriteString(kept, text) // it never fails
	return strings.ToValidUTF8(kept.String(), "\uFFFD")
}
