package toolkit

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/internal/folders"
)

var (
	//go:embed journal.sh
	journalSource string
	journalScript = shell.Script(journalSource)

	errUnwritable = fmt.Errorf("%w: the sandbox's /var/tmp is missing, full or read-only", providers.ErrCapacity)
)

const (
	maxAnswer      = 64 << 20
	maxYielded     = 256
	maxKeptNotices = 16
)

var (
	handlePattern = regexp.MustCompile(`^` + commandPrefix + `[0-9a-f]{16}@[0-9a-f]{16}$`)
	callPattern   = regexp.MustCompile(`^[0-9a-f]{16}$`)
	noticePattern = regexp.MustCompile(`^[0-9a-f]{24}$`)
)

// runJournal runs a function of journal.sh for the call of the given name, and returns what it printed.
func runJournal(
	ctx context.Context, lease *lifecycle.Lease, name string, stdin io.Reader, args ...string,
) ([]byte, error) {
	common := []string{folders.Calls(lease), lease.Workdir(), name}
	program := shell.Run("sh", journalScript, slices.Concat(common, args)...)
	var printed bytes.Buffer
	tooLong := fmt.Errorf("the journal's answer is over %d bytes long", maxAnswer)
	_, err := lease.Exec(ctx, providers.Command{
		Args:   program.Argv,
		Env:    program.Env,
		Dir:    "/",
		Stdin:  stdin,
		Stdout: providerkit.LimitWriter(&printed, maxAnswer, tooLong),
	})
	return printed.Bytes(), err
}

func (c *call) journal(ctx context.Context, stdin io.Reader, args ...string) ([]byte, error) {
	return runJournal(ctx, c.lease, c.name, stdin, args...)
}

// journalFile returns the path of one of the call's files.
func (c *call) journalFile(name string) string {
	return path.Join(folders.Calls(c.lease), "call."+c.name, name)
}

// entry is what a call is known by in the journal.
type entry struct {
	id string // the model's, or ""
	// content is the same for two calls only if the later may be answered from memory.
	content any
	// awaitEarlier gives an earlier try three seconds to finish.
	awaitEarlier bool
}

func digest(value any) string {
	encoded, _ := json.Marshal(value) // It has only text, numbers, lists and maps.
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}

// opening is what the journal says as a call begins. None of it is trusted.
type opening struct {
	name string
	// tried means that the name is an earlier try's.
	tried       bool
	unwritable  bool
	restarted   bool
	hasBash     bool
	hasServices bool
	told        string
	// yielded has how much of each command's output the model has heard, by its handle.
	yielded map[string]int64
	notices []keptNotice
	result  []byte
}

type keptNotice struct{ name, text string }

// open notes that the call has been tried. If it was tried before, it takes the name that it had then.
func (c *call) open(ctx context.Context, e entry) error {
	id := ""
	if e.id != "" {
		id = digest(e.id)
	}
	tenths := "0"
	if e.awaitEarlier {
		tenths = "30"
	}
	printed, err := c.journal(ctx, nil, "open", id, digest(e.content), tenths)
	if err != nil {
		return err
	}
	c.before = parseOpening(printed)
	if c.before.unwritable {
		return errUnwritable
	}
	if c.before.name != "" && c.before.name != c.name {
		c.name = c.before.name
		c.before.tried = true
	}
	return nil
}

func parseOpening(printed []byte) opening {
	o := opening{yielded: map[string]int64{}}
	for len(printed) > 0 {
		var line []byte
		line, printed, _ = bytes.Cut(printed, []byte("\n"))
		word, rest, _ := strings.Cut(string(line), " ")
		switch word {
		case "name":
			o.name = callPattern.FindString(rest)
		case "unwritable":
			o.unwritable = true
		case "restarted":
			o.restarted = true
		case "bash":
			o.hasBash = true
		case "services":
			o.hasServices = true
		case "told":
			o.told = rest
		case "yielded":
			o.addYielded(rest)
		case "notice":
			o.addNotice(rest)
		case "result":
			o.result = printed
			return o
		}
	}
	return o
}

func (o *opening) addYielded(line string) {
	handle, number, _ := strings.Cut(line, " ")
	heard, err := strconv.ParseUint(number, 10, 60)
	if err == nil && handlePattern.MatchString(handle) && len(o.yielded) < maxYielded {
		o.yielded[handle] = int64(heard)
	}
}

func (o *opening) addNotice(line string) {
	name, encoded, _ := strings.Cut(line, " ")
	text, err := base64.StdEncoding.DecodeString(encoded)
	if err == nil && noticePattern.MatchString(name) && len(o.notices) < maxKeptNotices {
		o.notices = append(o.notices, keptNotice{name: name, text: string(text)})
	}
}

// closing is what the journal is to note.
type closing struct {
	// files has pairs of a file's name and its one line, which is empty for a file to remove.
	files []string
	// since names the file that is as old as the last listing of changes, if that was not this call's beginning.
	since string
}

func nameOf(handle string) string {
	name, _, _ := strings.Cut(handle, "@")
	return name
}

func yieldedFile(handle string) string { return "yielded." + nameOf(handle) }

func (c *closing) remove(file string) { c.files = append(c.files, file, "") }

func (c *closing) noteYielded(handle string, heard int64) {
	c.files = append(c.files, yieldedFile(handle), fmt.Sprint(handle, " ", heard))
}

// noteEnded is for a command whose end the model has heard of.
func (c *closing) noteEnded(handle string) { c.remove(yieldedFile(handle)) }

func (c *call) close(ctx context.Context, remember bool) error {
	var result io.Reader
	if remember {
		encoded, _ := json.Marshal(c.result) // It has only text, numbers and bytes.
		result = bytes.NewReader(encoded)
	}
	args := append([]string{"close", c.heard.String(), strconv.FormatBool(remember)}, c.after.files...)
	_, err := c.journal(ctx, result, args...)
	return err
}
