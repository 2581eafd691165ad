package workspace

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
)

// Every script starts by checking the real path. $1 is the root and $2 the path, and the dots keep a
// newline at the end of a name from being stripped.
const (
	prelude = `export LC_ALL=C; unset TAR_OPTIONS CDPATH
case $2 in /*) path=$2;; *) path=$1/$2;; esac
root=$(realpath -m -- "$1" && echo .) && path=$(realpath -m -- "$path" && echo .) || exit
root=${root%??}; path=${path%??}
case $path/ in "${root%/}"/*) ;; *) exit 90;; esac
`
	exitOutside, exitMissing = 90, 91

	entryFormat = `%y %m %s %Ts %p\0%l\0`

	surveyScript = `[ -e "$path" ] || exit 91
printf '%s\0' "$path"
[ ! -d "$path" ] || { cd "$path" && exec find . -ignore_readdir_race -type d ! \( -readable -executable \) \
	-printf 'locked` + entryFormat + `' -prune -o -printf '` + entryFormat + `'; exit; }
exec find "$path" -printf '` + entryFormat + `'`
	existingScript = `[ -e "$path" ] || exit 0
cd "$path" && exec xargs -0r sh -c 'find "$@" -maxdepth 0 -printf "$0" 2>/dev/null; :' '` + entryFormat + `'`
	checksumScript = `cd "$path" && exec xargs -0r sh -c 'sha256sum -z "$@" 2>/dev/null; [ $? -le 1 ]' sh`
	readScript     = `cd "$path" && exec tar -c -b 128 -f - --format=gnu --numeric-owner --no-recursion --hard-dereference --null -T -`
	// tar takes a stream that is cut between entries for whole, so the last entry is checked for.
	// Each numbered folder holds what is then renamed into one folder that exists already.
	writeScript = `mkdir -p "$path" && cd "$path" && mkdir -m 700 "$3" || exit
trap 'rm -rf "$3"' EXIT
tar -x -p -B -b 128 -f - --no-same-owner --warning=no-timestamp -C "$3" || exit
[ -e "$3/modes" ] || { echo the stream was cut short >&2; exit 1; }
xargs -0r -n 2 sh -c '{ [ -w "$2" ] || chmod u+rwx "$2"; } && find "$0/$1" -mindepth 1 -maxdepth 1 -exec mv -f -t "$2" {} +' "$3" <"$3/moves" &&
xargs -0r -n 2 chmod <"$3/modes"`
)

// remote is a folder in a sandbox, as a source or a destination.
type remote struct {
	sandbox   providers.Sandbox
	root, dir string
}

func newRemote(s providers.Sandbox, o Options, dir string) *remote {
	root := cmp.Or(o.Root, ".")
	if !path.IsAbs(root) {
		root = path.Join(s.Workdir(), root)
	}
	return &remote{sandbox: s, root: root, dir: cmp.Or(dir, ".")}
}

func (r *remote) run(ctx context.Context, script string, stdin io.Reader, stdout io.Writer, args ...string) error {
	var complaint bytes.Buffer
	result, err := r.sandbox.Exec(ctx, providers.Command{
		Args: append([]string{"/bin/sh", "-c", prelude + script, "sh", r.root, r.dir}, args...), Stdin: stdin, Stdout: stdout,
		Stderr: providerkit.WriterFunc(func(p []byte) (int, error) {
			complaint.Write(p[:min(len(p), 500-complaint.Len())])
			return len(p), nil
		}),
	})
	switch {
	case err != nil || result.ExitCode == 0:
		return err
	case result.ExitCode == exitOutside:
		return fmt.Errorf("%q is %w %q", r.dir, ErrOutside, r.root)
	case result.ExitCode == exitMissing:
		return fmt.Errorf("%q in %q: %w", r.dir, r.root, fs.ErrNotExist)
	}
	return fmt.Errorf("a command in the sandbox exited %d: %q", result.ExitCode, strings.TrimSpace(complaint.String()))
}

// pipeline runs produce and consume side by side, and returns the error of whichever failed first.
func pipeline(ctx context.Context, produce func(context.Context, io.Writer) error, consume func(context.Context, io.Reader) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r, w := io.Pipe()
	produced := make(chan error, 1)
	go func() {
		err := produce(ctx, w)
		if err != nil {
			fail(err)
		}
		w.CloseWithError(err)
		produced <- err
	}()
	err := consume(ctx, r)
	if err == nil {
		_, err = io.Copy(io.Discard, io.LimitReader(r, 1<<20)) // tar's padding
	}
	if err != nil {
		fail(err)
	}
	_ = r.Close()
	if cmp.Or(<-produced, err) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// query runs a script on a list of names, and hands its output to consume.
func (r *remote) query(ctx context.Context, script string, names []string, consume func(io.Reader) error) error {
	var stdin io.Reader
	if len(names) > 0 {
		stdin = strings.NewReader("./" + strings.Join(names, "\x00./") + "\x00")
	}
	return pipeline(ctx, func(ctx context.Context, w io.Writer) error { return r.run(ctx, script, stdin, w) },
		func(_ context.Context, output io.Reader) error { return consume(output) })
}

// records reads output whose fields end in NUL.
type records struct{ *bufio.Reader }

func newRecords(r io.Reader) records { return records{bufio.NewReaderSize(r, 64<<10)} }

func (r records) next() (string, error) {
	field, err := r.ReadSlice(0)
	switch {
	case err == nil:
		return string(field[:len(field)-1]), nil
	case errors.Is(err, bufio.ErrBufferFull), errors.Is(err, io.EOF) && len(field) > 0:
		return "", fmt.Errorf("%w: the listing has a record that does not end", ErrDamaged)
	}
	return "", err
}

func (r records) each(take func(field string) error) error {
	for {
		field, err := r.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = take(field)
		}
		if err != nil {
			return err
		}
	}
}

func (r records) eachItem(take func(item) error) error {
	return r.each(func(line string) error {
		fields := append(strings.SplitN(line, " ", 5), "", "", "", "")
		bits, modeErr := strconv.ParseUint(fields[1], 8, 32)
		size, sizeErr := strconv.ParseInt(fields[2], 10, 64)
		seconds, timeErr := strconv.ParseInt(fields[3], 10, 64)
		target, err := r.next()
		if cmp.Or(modeErr, sizeErr, timeErr, err) != nil {
			return fmt.Errorf("%w: the listing has the record %.200q", ErrDamaged, line)
		}
		name := strings.TrimPrefix(fields[4], "./")
		it := item{name: name, origin: name, mode: fs.FileMode(bits).Perm(), modTime: time.Unix(seconds, 0)}
		switch fields[0] {
		case "f":
			it.size = size
		case "d", "lockedd":
			it.mode, it.locked = it.mode|fs.ModeDir, fields[0] != "d"
		case "l":
			it.mode, it.target = it.mode|fs.ModeSymlink, target
		default:
			it.mode |= fs.ModeIrregular
		}
		return take(it)
	})
}

// survey lists the tree. If the path is a single file, the plan has only that, and r becomes its folder.
func (r *remote) survey(ctx context.Context, o Options) (p *plan, single bool, err error) {
	var real string
	p = newPlan(o)
	err = r.query(ctx, surveyScript, nil, func(output io.Reader) (err error) {
		listing, top := newRecords(output), true
		if real, err = listing.next(); err != nil {
			return fmt.Errorf("%w: the listing is empty: %w", ErrDamaged, err)
		}
		p.reserved = slices.Concat(r.reserved(r.dir), r.reserved(real))
		return listing.eachItem(func(it item) error {
			if !top {
				return p.add(it)
			}
			if top, single = false, !it.mode.IsDir(); single {
				it.name, it.origin, p = path.Base(real), path.Base(real), newPlan(Options{Limits: o.Limits})
				return p.add(it)
			}
			return nil
		})
	})
	if err == nil && single {
		if len(p.items) != 1 || !p.items[0].mode.IsRegular() {
			return nil, false, fmt.Errorf("%q is neither a file nor a folder", r.dir)
		}
		r.dir = path.Dir(real)
	}
	return p, single, err
}

func (r *remote) existing(ctx context.Context, items []item) (map[string]item, error) {
	names := make([]string, len(items))
	for i, it := range items {
		names[i] = it.name
	}
	found, left := map[string]item{}, len(items)
	return found, r.query(ctx, existingScript, names, func(output io.Reader) error {
		return newRecords(output).eachItem(func(it item) error {
			found[it.name] = it
			return countDown(&left)
		})
	})
}

func countDown(left *int) error {
	if *left--; *left < 0 {
		return fmt.Errorf("%w: the sandbox answered for more names than it was asked about", ErrDamaged)
	}
	return nil
}

func (r *remote) checksums(ctx context.Context, names []string) (map[string]checksum, error) {
	sums, left := map[string]checksum{}, len(names)
	return sums, r.query(ctx, checksumScript, names, func(output io.Reader) error {
		return newRecords(output).each(func(line string) error {
			digits, name, _ := strings.Cut(line, "  ./")
			if sum, err := hex.DecodeString(digits); err == nil && len(sum) == len(checksum{}) {
				sums[name] = checksum(sum)
			}
			return countDown(&left)
		})
	})
}

func (r *remote) read(ctx context.Context, items []item, visit visitor) error {
	var names []string
	for _, it := range regular(items) {
		names = append(names, it.origin)
	}
	if len(names) == 0 {
		return readFiles(strings.NewReader(""), items, visit)
	}
	return r.query(ctx, readScript, names, func(output io.Reader) error { return readFiles(output, items, visit) })
}

func (r *remote) write(ctx context.Context, existing map[string]item, feed func(visitor) error) error {
	stage := ".sandbind-" + random.Hex(8)
	err := pipeline(ctx, func(_ context.Context, stream io.Writer) error {
		layout := &stageLayout{tar: newTarWriter(stream), existing: existing, slots: map[string]string{}}
		if err := feed(layout.add); err != nil {
			return err
		}
		return layout.close()
	}, func(ctx context.Context, stream io.Reader) error { return r.run(ctx, writeScript, stream, nil, stage) })
	if err != nil && !errors.Is(err, ErrOutside) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
		defer cancel()
		_ = r.run(ctx, `cd "$path" && rm -rf "$3"`, nil, nil, stage) // a killed script cannot; later transfers ignore it
	}
	return err
}
