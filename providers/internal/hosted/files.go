package hosted

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/hostfs"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

//go:embed files.sh
var filesSource string

var filesScript = FilesScript("")

// FilesScript returns files.sh with more functions. Its first argument names the function to call.
func FilesScript(functions string) string { return shell.Script(functions, filesSource) }

// CleanupTimeout bounds the cleaning up after work that may have been cancelled.
const CleanupTimeout = 15 * time.Second

// Runner runs a short program of the adapter's own, and returns its exit code and the end of its output.
type Runner func(ctx context.Context, p shell.Program) (code int, output string, err error)

// onFiles calls a function of files.sh, and turns its failure into an error.
func (run Runner) onFiles(ctx context.Context, args ...string) error {
	code, output, err := run(ctx, shell.Run("sh", filesScript, args...))
	if err != nil || code == 0 {
		return err
	}
	return FileError(code, output)
}

// FileError is the error for a function of files.sh that failed.
func FileError(code int, output string) error {
	output = strings.TrimSpace(output)
	kind := FileErrorKind(output)
	if strings.HasSuffix(output, "No such file or directory") {
		kind = fs.ErrNotExist
	}
	return &providers.Error{Kind: kind, Err: fmt.Errorf("exit code %d: %q", code, output[max(0, len(output)-300):])}
}

// fileErrorKinds maps the system's messages to kinds, for the failures that are not an outage.
var fileErrorKinds = map[string]error{
	"no space left on device":           providers.ErrCapacity,
	"disk quota exceeded":               providers.ErrCapacity,
	"file too large":                    providers.ErrCapacity,
	"file size limit exceeded":          providers.ErrCapacity,
	"permission denied":                 fs.ErrPermission,
	"read-only file system":             fs.ErrPermission,
	"operation not permitted":           fs.ErrPermission,
	"not a directory":                   providers.ErrInvalid,
	"is a directory":                    providers.ErrInvalid,
	"file exists":                       providers.ErrInvalid,
	"not a regular file":                providers.ErrInvalid,
	"too many levels of symbolic links": providers.ErrInvalid,
	"file name too long":                providers.ErrInvalid,
}

// FileErrorKind returns the kind of failure that a message from a sandbox names, or nil. The last match wins,
// since the message starts with a path, which may contain any of the phrases.
func FileErrorKind(message string) (kind error) {
	message = strings.ToLower(message)
	last := -1
	for phrase, meaning := range fileErrorKinds {
		if i := strings.LastIndex(message, phrase); i > last {
			kind = meaning
			last = i
		}
	}
	return kind
}

// RemoveAll removes a tree as the sandbox's user.
func (run Runner) RemoveAll(ctx context.Context, abs string) error {
	return run.onFiles(ctx, "remove", abs)
}

// MkdirAll makes a folder and its parents as the sandbox's user.
func (run Runner) MkdirAll(ctx context.Context, abs string) error {
	return run.onFiles(ctx, "make_folder", abs)
}

// Stat describes a file as the sandbox's user, and follows links.
func (run Runner) Stat(ctx context.Context, abs string) (providers.FileInfo, error) {
	code, output, err := run(ctx, shell.Run("sh", filesScript, "describe", abs))
	if err == nil && code != 0 {
		err = FileError(code, output)
	}
	if err != nil {
		return providers.FileInfo{}, err
	}
	infos, err := parseListing(output)
	if err != nil || len(infos) != 1 {
		return providers.FileInfo{}, fmt.Errorf("the file's description is damaged: %.100q", output)
	}
	infos[0].Name = path.Base(abs)
	return infos[0], nil
}

// WriteAtomic makes an upload atomic, and sets its mode, which neither service can: it uploads to a
// temporary name beside the file, and renames that. remove must reach whatever upload can.
func (run Runner) WriteAtomic(
	ctx context.Context,
	abs string,
	mode fs.FileMode,
	upload, remove func(ctx context.Context, temp string) error,
) error {
	temp := path.Join(path.Dir(abs), hostfs.TemporaryName())
	err := upload(ctx, temp)
	if providers.NoEffect(err) {
		return err
	}
	if err == nil {
		permissions := strconv.FormatUint(uint64(mode.Perm()), 8)
		err = MarkUncertain(run.onFiles(ctx, "replace", temp, abs, permissions, hostfs.TemporaryName()))
	}
	if err != nil {
		ctx, cancel := wait.CleanupContext(ctx, CleanupTimeout)
		defer cancel()
		// The daemon may not have got as far as making the file.
		_ = wait.Sleep(ctx, 100*time.Millisecond)
		_ = remove(ctx, temp)
	}
	return err
}

// maxListing bounds what a sandbox can make ReadDir hold. It is about a million entries.
const maxListing = 64 << 20

// ListByCommand is ReadDir for a folder that the daemon cannot list: its reply would be too long, or it cannot
// encode a name.
func ListByCommand(ctx context.Context, s providers.Sandbox, abs string) ([]providers.FileInfo, error) {
	var listing strings.Builder
	tooLong := fmt.Errorf("%w: the folder's listing is over %d bytes long", providers.ErrCapacity, maxListing)
	stdout := providerkit.LimitWriter(&listing, maxListing, tooLong)
	stderr := providers.NewOutputBuffer(0, 1024)
	list := shell.Run("sh", filesScript, "list", abs)
	cmd := providers.Command{Args: list.Argv, Env: list.Env, Dir: "/", Stdout: stdout, Stderr: stderr}
	result, err := s.Exec(ctx, cmd)
	if err == nil && result.ExitCode != 0 {
		err = FileError(result.ExitCode, stderr.String())
	}
	if err != nil {
		return nil, err
	}
	return parseListing(listing.String())
}

// fileTypes is keyed by the top four bits of a Linux file mode.
var fileTypes = map[uint64]fs.FileMode{0o10: 0, 0o04: fs.ModeDir, 0o12: fs.ModeSymlink}

// parseListing reads the output of files.sh: for each file its attributes and then its name, each ending in a slash.
func parseListing(listing string) (infos []providers.FileInfo, _ error) {
	for pair := range slices.Chunk(strings.Split(listing, "/"), 2) {
		if len(pair) == 1 && strings.TrimSpace(pair[0]) == "" {
			break
		}
		fields := strings.Fields(pair[0])
		if len(pair) != 2 || len(fields) != 6 || slices.Contains([]string{"", ".", ".."}, pair[1]) {
			return nil, errors.New("the folder's listing is damaged")
		}
		bits, modeErr := strconv.ParseUint(fields[0], 16, 32)
		size, sizeErr := strconv.ParseInt(fields[1], 10, 64)
		if err := cmp.Or(modeErr, sizeErr); err != nil {
			return nil, fmt.Errorf("the folder's listing is damaged: %.100q", pair[0])
		}
		kind, known := fileTypes[bits>>12]
		if !known {
			kind = fs.ModeIrregular
		}
		// A time past the year 9999 does not parse, and is left zero.
		modTime, _ := time.Parse("2006-01-02 15:04:05 -0700", strings.Join(fields[2:5], " "))
		infos = append(infos, providers.FileInfo{
			Name:    providerkit.Name(pair[1]),
			Size:    size,
			Mode:    kind | fs.FileMode(bits).Perm(),
			ModTime: modTime,
		})
	}
	return infos, nil
}
