package workspace

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbind/sandbind/internal/random"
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
	exitChanged, exitUnreadable = 1, 2
	exitOutside, exitMissing    = 90, 91
)

// remote is a sandboxFolder that is reached through tree.sh.
type remote struct{ location }

// exitError is a failure of tree.sh itself.
type exitError struct {
	code      int
	complaint string
}

func (e *exitError) Error() string {
	return fmt.Sprintf("a command in the sandbox exited %d: %q", e.code, e.complaint)
}

func (r *remote) run(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	complaint := providers.NewOutputBuffer(500, 0)
	result, err := r.sandbox.Exec(ctx, providers.Command{
		Args: slices.Concat(cleanShell, []string{treeScript, "sh", r.root, r.dir}, args),
		// The loader reads these before env can drop them.
		Env:    map[string]string{"LD_PRELOAD": "", "LD_LIBRARY_PATH": "", "LD_AUDIT": ""},
		Stdin:  stdin,
		Stdout: stdout,
		Stderr: complaint,
	})
	switch {
	case err != nil || result.ExitCode == 0:
		return err
	case result.ExitCode == exitOutside:
		return r.outside()
	case result.ExitCode == exitMissing:
		return fmt.Errorf("%q in %q: %w", r.dir, r.root, fs.ErrNotExist)
	}
	return &exitError{result.ExitCode, strings.TrimSpace(complaint.String())}
}

// query runs an operation, and hands its output to consume.
func (r *remote) query(ctx context.Context, stdin io.Reader, consume func(records) error, args ...string) error {
	return pipeline(ctx, func(ctx context.Context, w io.Writer) error { return r.run(ctx, stdin, w, args...) },
		func(_ context.Context, output io.Reader) error { return consume(newRecords(output)) })
}

func nameList(items tree, wanted func(item) bool) *strings.Reader {
	var list strings.Builder
	for _, it := range items {
		if wanted == nil || wanted(it) {
			list.WriteString("./" + it.name + "\x00")
		}
	}
	return strings.NewReader(list.String())
}

// survey tries again if find fails, as it does when a folder is removed while it is inside.
func (r *remote) survey(ctx context.Context, p *plan) (file *item, err error) {
	for range 3 {
		attempt := p.fresh()
		if file, err = r.surveyOnce(ctx, attempt); !errors.As(err, new(*exitError)) {
			*p = *attempt
			break
		}
	}
	return file, err
}

func (r *remote) surveyOnce(ctx context.Context, p *plan) (file *item, err error) {
	var real string
	var top *item
	err = r.query(ctx, nil, func(listing records) error {
		line, err := listing.next()
		head := words{rest: line}
		user := head.text()
		nameMax, fileSystem, _ := strings.Cut(head.text(), ",")
		p.nameMax, _ = strconv.Atoi(nameMax) // it may be unknown
		p.listedAt = head.time()
		real = head.rest
		if cmp.Or(err, head.err) != nil {
			return fmt.Errorf("%w: the sandbox gave no listing: it needs /bin/sh and the GNU tools", ErrDamaged)
		}
		p.reserved = slices.Concat(r.reserved(r.dir), r.reserved(real))
		mapped, err := listing.readMappings(real, fileSystem)
		if err != nil {
			return err
		}
		return listing.eachItem(user, func(it item) error {
			it.mapped = mapped.has(it)
			if top == nil {
				top = &it
				return nil
			}
			return p.add(it)
		})
	}, "survey", strconv.Itoa(p.deepest()))
	switch {
	case err != nil:
		return nil, err
	case top == nil:
		return nil, fmt.Errorf("%w: the listing is empty", ErrDamaged)
	case top.locked:
		return nil, fmt.Errorf("%q: %w", r.dir, fs.ErrPermission)
	case top.mode.IsDir():
		return nil, p.finish()
	case !top.mode.IsRegular():
		return nil, fmt.Errorf("%q is neither a file nor a folder", r.dir)
	}
	r.dir = path.Dir(real)
	top.name = path.Base(real)
	top.target = ""
	return top, nil
}

func (r *remote) fit(p *plan) { p.skipPaths(r.reserved(r.dir)) }

func (r *remote) inventory(ctx context.Context, limits Limits) (*plan, error) {
	return inventoryOf(ctx, r, limits)
}

func (r *remote) existing(ctx context.Context, items tree) (found tree, err error) {
	left := len(items)
	err = r.query(ctx, nameList(items, nil), func(output records) error {
		return output.eachItem("", func(it item) error {
			found = append(found, it)
			return countDown(&left)
		})
	}, "existing")
	found.sort()
	return found, err
}

func countDown(left *int) error {
	*left--
	if *left < 0 {
		return fmt.Errorf("%w: the sandbox answered for more names than it was asked about", ErrDamaged)
	}
	return nil
}

func (r *remote) checksums(ctx context.Context, files tree) (map[string]checksum, error) {
	sums := map[string]checksum{}
	left := len(files)
	return sums, r.query(ctx, nameList(files, nil), func(output records) error {
		return output.each(func(line string) error {
			digits, name, _ := strings.Cut(line, "  ./")
			if sum, err := hex.DecodeString(digits); err == nil && len(sum) == len(checksum{}) {
				sums[name] = checksum(sum)
			}
			return countDown(&left)
		})
	}, "checksums")
}

func (r *remote) read(ctx context.Context, items tree, visit visitor) ([]Omission, error) {
	mapped := mappedReads{}
	omitted, err := r.readStream(ctx, items, mapped.record(visit))
	if err != nil {
		return nil, err
	}
	changed, err := mapped.changedSince(ctx, r, items, pathsOf(omitted))
	return append(omitted, changed...), err
}

// readStream reports the files whose change tar or their stamps show.
func (r *remote) readStream(ctx context.Context, items tree, visit visitor) ([]Omission, error) {
	names := nameList(items, item.hasContent)
	if names.Len() == 0 {
		for _, it := range items {
			if err := visit(it, nil); err != nil {
				return nil, err
			}
		}
		return nil, nil
	}
	option := ""
	if mostlyHoles(items) {
		option = "gzip"
	}
	var missed pathSet
	var trouble error
	err := pipeline(ctx, func(ctx context.Context, w io.Writer) error {
		err := r.run(ctx, io.MultiReader(names, strings.NewReader(endOfFiles+"\x00")), w, "send", option)
		if exit, ok := errors.AsType[*exitError](err); ok && (exit.code == exitChanged || exit.code == exitUnreadable) {
			trouble, err = err, nil
		}
		return err
	}, func(_ context.Context, stream io.Reader) (err error) {
		missed, err = readFiles(stream, items, visit)
		return err
	})
	switch {
	case err != nil && trouble != nil:
		return nil, fmt.Errorf("%w: %w", err, trouble)
	case err != nil:
		return nil, err
	case trouble != nil || len(missed) > 0:
		return r.explainTrouble(ctx, items, missed, trouble)
	}
	return nil, nil
}

// mostlyHoles reports whether the files seem to be so sparse that they should travel compressed.
func mostlyHoles(items tree) bool {
	var size, holes int64
	for _, it := range items {
		if it.hasContent() {
			size += it.size
			holes += it.holes
		}
	}
	return holes >= 1<<20 && holes > size/2
}

// explainTrouble looks at the files again, to tell which of them tar missed or may have read in two states, and why.
func (r *remote) explainTrouble(ctx context.Context, items tree, missed pathSet, trouble error) (omitted []Omission, err error) {
	now, err := r.existing(ctx, items)
	if err != nil {
		return nil, err
	}
	changed := false
	for _, it := range items {
		switch there := now.find(it.name); {
		case !it.mode.IsRegular():
		case there == nil:
			changed = true
		case !there.untouchedSince(it):
			changed = true
			omitted = append(omitted, Omission{Path: it.name, Reason: OmitChanging})
		case missed[it.name] && trouble == nil:
			return nil, fmt.Errorf("%w: the stream lacks %q", ErrDamaged, it.name)
		case missed[it.name]:
			omitted = append(omitted, Omission{Path: it.name, Reason: OmitUnreadable})
		}
	}
	// After a read error tar pads the file with zeros, and no stamp shows it.
	exit, _ := errors.AsType[*exitError](trouble)
	if !changed && len(omitted) == 0 || exit != nil && (exit.code == exitUnreadable && len(missed) == 0 || strings.Contains(exit.complaint, "Read error")) {
		return nil, trouble
	}
	return omitted, nil
}

func (r *remote) write(ctx context.Context, d difference, feed func(visitor) error) error {
	stage := ".sandbind-" + random.Hex(8)
	err := pipeline(ctx, func(_ context.Context, stream io.Writer) error {
		w := newStageWriter(stream, d)
		if err := feed(w.add); err != nil {
			return err
		}
		return w.close()
	}, func(ctx context.Context, stream io.Reader) error {
		answer := providers.NewOutputBuffer(100, 0)
		if err := r.run(ctx, stream, answer, "receive", stage); err != nil || answer.String() == "received\n" {
			return err
		}
		return errors.New("the sandbox did not confirm the files: it needs /bin/sh and the GNU tools")
	})
	if err != nil && !errors.Is(err, ErrOutside) {
		ctx, cancel := afterwards(ctx)
		defer cancel()
		_ = r.run(ctx, nil, nil, "discard", stage) // a killed script cannot; a later transfer does, after a day
	}
	return err
}
