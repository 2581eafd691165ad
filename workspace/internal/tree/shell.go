package tree

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
)

//go:embed tree.sh
var treeSource string

var treeScript = shell.Script(treeSource)

// cleanShell runs a script with only the system's own programs, and none of the sandbox's variables: its user may
// have put anything on PATH or in TAR_OPTIONS. Installers write to /usr/local, so that comes last.
var cleanShell = []string{"/usr/bin/env", "-i", "PATH=/usr/bin:/bin:/usr/local/bin", "LC_ALL=C", "/bin/sh", "-c"}

// The exit codes of tree.sh.
const (
	exitChanged    = 1
	exitUnreadable = 2
	exitOutside    = 90
	exitMissing    = 91
	exitWritten    = 92
	exitNoGuest    = 93
)

// shellFolder is a [SandboxFolder] that is reached through tree.sh.
type shellFolder struct {
	Location
	// listedAt is the time of the last listing, by the sandbox's clock.
	listedAt  time.Time
	isWatched bool
	// wasWritten means that a file has changed while it was read, and mayBeWritten that anything in the folder has.
	wasWritten, mayBeWritten atomic.Bool
}

// exitError is a failure of tree.sh itself.
type exitError struct {
	code   int
	stderr string
}

func (e *exitError) Error() string {
	return fmt.Sprintf("a command in the sandbox exited %d: %q", e.code, e.stderr)
}

// run runs one of the script's operations on the folder.
func (f *shellFolder) run(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	stderr := providers.NewOutputBuffer(500, 0)
	result, err := f.Sandbox.Exec(ctx, providers.Command{
		Args: slices.Concat(cleanShell, []string{treeScript, "sh", f.Root, f.Path}, args),
		// The loader reads these before env can drop them.
		Env:    map[string]string{"LD_PRELOAD": "", "LD_LIBRARY_PATH": "", "LD_AUDIT": ""},
		Stdin:  stdin,
		Stdout: stdout,
		Stderr: stderr,
	})
	if err != nil {
		return err
	}
	switch result.ExitCode {
	case 0:
		return nil
	case exitOutside:
		return f.outsideError()
	case exitMissing:
		return fmt.Errorf("%q in %q: %w", f.Path, f.Root, fs.ErrNotExist)
	default:
		return &exitError{code: result.ExitCode, stderr: strings.TrimSpace(stderr.String())}
	}
}

// query runs an operation, and hands its output to parse as it arrives.
func (f *shellFolder) query(
	ctx context.Context, stdin io.Reader, parse func(recordReader) error, args ...string,
) error {
	produce := func(ctx context.Context, w io.Writer) error { return f.run(ctx, stdin, w, args...) }
	consume := func(_ context.Context, r io.Reader) error { return parse(newRecordReader(r)) }
	return Pipeline(ctx, produce, consume)
}

// nameList returns the names of the wanted items, and then any more, as the script reads them. A lease can rewind
// such a reader, which saves it a command.
func nameList(items Items, wanted func(Item) bool, more ...string) *strings.Reader {
	var list strings.Builder
	for _, it := range items {
		if wanted(it) {
			list.WriteString("./" + it.Name + "\x00")
		}
	}
	for _, name := range more {
		list.WriteString(name + "\x00")
	}
	return strings.NewReader(list.String())
}

func anyItem(Item) bool { return true }
