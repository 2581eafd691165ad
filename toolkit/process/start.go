package process

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
)

// Spec describes a process. Exactly one of Args and Shell is set. Together with Env they may hold 12 KiB: put a
// longer script in a file. Its JSON form is a service's declaration.
type Spec struct {
	// Args, Shell, Env and Dir are as in [providers.Command]. A service's are stored in the workspace, so give it
	// secrets through the lease's variables, which every process inherits and none of this package's files holds.
	Args  []string          `json:"args,omitempty"`
	Shell string            `json:"shell,omitempty"`
	Env   map[string]string `json:"env,omitempty"`
	Dir   string            `json:"dir,omitempty"`
	// Description, if set, is what [Status.Command] shows in place of the command line.
	Description string `json:"description,omitempty"`
	// Input keeps its stdin open for [Write]. Otherwise that is empty.
	Input bool `json:"input,omitempty"`
	// MaxOutput bounds its output on disk, from 64 KiB to 1 GiB. The default is 8 MiB. Past that, at least
	// the first and the last quarter of so many bytes are kept.
	MaxOutput int `json:"max_output,omitempty"`
	// Service declares it as one to keep running. It is started again whenever it ends, at pauses that double from a
	// second to a minute, and by [StartServices] in any sandbox that has this workspace.
	Service bool `json:"-"`
	// Port is where a service listens, if it does. Another service's is [providers.ErrInvalid].
	Port int `json:"port,omitempty"`
}

const maxSpecSize = 12 << 10

func (spec Spec) command() providers.Command {
	return providers.Command{Args: spec.Args, Shell: spec.Shell, Env: spec.Env, Dir: spec.Dir}
}

func (spec Spec) validate() error {
	size := len(spec.Shell) + len(spec.Description) + len(spec.Dir) + len(strings.Join(spec.Args, " "))
	for name, value := range spec.Env {
		size += len(name) + len(value)
	}
	switch {
	case size > maxSpecSize:
		return invalid("the command is %d bytes long, over the limit of %d: put it in a file", size, maxSpecSize)
	case spec.MaxOutput != 0 && (spec.MaxOutput < 64<<10 || spec.MaxOutput > 1<<30):
		return invalid("MaxOutput is %d: it must be from 64 KiB to 1 GiB", spec.MaxOutput)
	case spec.Port != 0 && !spec.Service:
		return invalid("only a service has a port")
	case spec.Port < 0 || spec.Port > 65535:
		return invalid("%d is not a port", spec.Port)
	}
	return spec.command().Validate()
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// summary is the start of the command line.
func (spec Spec) summary() string {
	words := slices.Clone(spec.Args)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = shell.Quote(word)
		}
	}
	line := cmp.Or(spec.Description, spec.Shell, strings.Join(words, " "))
	return strings.ToValidUTF8(line[:min(len(line), 500)], "")
}

// digest tells whether two starts mean the same. It leaves out a plain process's variables, which may be secrets.
func (spec Spec) digest() string {
	if !spec.Service {
		spec.Env = nil
	}
	sum := sha256.Sum256(fmt.Append(encode(spec), spec.Service))
	return hex.EncodeToString(sum[:8])
}

func encode(value any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it has only text, numbers and a present time
	return text.Bytes()
}

// Start starts a process under a name of up to 64 letters, digits, dots, dashes and underscores, and returns
// once it runs.
//
// A name runs once. If the sandbox has it already, running or ended, Start only returns its status, so it is safe to
// repeat after any error, from any replica. With another command it is [ErrNameTaken]. A service is the exception:
// one that is not running is declared anew, and started.
//
// The process is its command: once that exits, any children are killed half a second later. So keep a server
// in the foreground.
func Start(ctx context.Context, s providers.Sandbox, name string, spec Spec) (Status, error) {
	if err := cmp.Or(checkName(name), spec.validate()); err != nil {
		return Status{}, fmt.Errorf("process %.80q: %w", name, err)
	}
	// Another provider has its workspace elsewhere.
	if rel, inside := providerkit.Below(s.Workdir(), path.Clean(spec.Dir)); inside && path.IsAbs(spec.Dir) {
		spec.Dir = rel
	}
	mode := "once"
	if spec.Service {
		mode = "declare"
	}
	if err := checkPortIsFree(ctx, s, name, spec.Port); err != nil {
		return Status{}, fmt.Errorf("process %q: %w", name, err)
	}
	status, err := launch(ctx, s, name, spec, mode)
	if err == nil && status.digest != spec.digest() {
		err = fmt.Errorf("process %q: %w: %q", name, ErrNameTaken, status.Command)
	}
	return status, err
}

// launch starts a supervisor, and waits for its answer.
func launch(ctx context.Context, s providers.Sandbox, name string, spec Spec, mode string) (Status, error) {
	run := random.Hex(4)
	declaration := ""
	if mode == "declare" {
		declaration = base64.StdEncoding.EncodeToString(encode(spec))
	}
	about := encode(
		info{
			Command:   spec.summary(),
			StartedAt: time.Now().UTC().Truncate(time.Second),
			Service:   spec.Service,
			Port:      spec.Port,
		},
	)
	supervisor := shell.Run("sandbind-process", superviseScript, slices.Concat(tableArgs(s, name), []string{
		mode, run, spec.digest(), base64.StdEncoding.EncodeToString(about), declaration, string(shell.NewTag()),
		strconv.Itoa(cmp.Or(spec.MaxOutput, 8<<20) / 4), strconv.FormatBool(spec.Input),
	}, spec.command().Argv())...)
	maps.Copy(supervisor.Env, spec.Env)

	start := call{function: "start", args: []string{run}}
	dir := cmp.Or(spec.Dir, ".")
	supervise := providers.Command{Args: supervisor.Argv, Env: supervisor.Env, Dir: dir}
	var detacher providers.Detacher
	if !s.As(&detacher) {
		start.args = slices.Concat(start.args, []string{string(shell.NewTag())}, supervisor.Argv)
		start.env = supervisor.Env
		start.dir = dir
	} else if err := detacher.Detach(ctx, supervise); err != nil {
		return Status{}, fmt.Errorf("process %q: %w", name, err)
	}
	a, err := ask(ctx, s, name, start)
	if problem := problems[a.verdict]; err == nil && problem != nil {
		err = fmt.Errorf("process %q: %w", name, problem)
	}
	status, err := a.status(err)
	status.StartedNow = a.verdict == "started"
	return status, err
}
