package hosted

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

// Quote makes each word one word of a POSIX shell, whatever it holds.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// TagVariable marks a command's processes, so that those which leave its process group can be found.
const TagVariable = "SANDBIND_COMMAND"

// KillScript kills a command and all that it started. group is a shell expression for its process group,
// which may be empty. The search is repeated because a process can fork between being found and killed.
func KillScript(tag, group string) string {
	return fmt.Sprintf(`group=%s
[ "${group:-0}" -gt 1 ] 2>/dev/null && kill -s KILL -- "-$group" 2>/dev/null
for round in 1 2 3 4 5; do
	found=$(grep -ls %s /proc/[0-9]*/environ)
	[ -n "$found" ] || break
	for file in $found; do file=${file%%/environ}; kill -s KILL "${file#/proc/}" 2>/dev/null; done
done
`, group, Quote(TagVariable+"="+tag))
}

// Afterwards returns a context for cleaning up after work that may have been cancelled.
func Afterwards(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
}

// Shell runs a short script of the adapter's own, and returns its exit code and output.
type Shell func(ctx context.Context, script string) (code int, output string, err error)

const exitIsDirectory = 21

// WriteAtomic makes an upload atomic, and sets its mode, which neither service can: it uploads to a
// temporary name beside the file, and renames that.
func WriteAtomic(ctx context.Context, shell Shell, abs string, mode fs.FileMode, upload func(temp string) error) error {
	temp := path.Join(path.Dir(abs), ".sandbind-"+random.Hex(8))
	err := upload(temp)
	if providers.NoEffect(err) {
		return err
	}
	if err == nil {
		err = Unsure(Run(ctx, shell, fmt.Sprintf(`[ ! -d %[2]s ] || exit %[4]d; chmod %[3]o %[1]s && mv -f %[1]s %[2]s`,
			Quote(temp), Quote(abs), mode.Perm(), exitIsDirectory)))
	}
	if err != nil {
		ctx, cancel := Afterwards(ctx)
		defer cancel()
		// The daemon may not have got as far as making the file.
		_ = wait.Sleep(ctx, 100*time.Millisecond)
		_, _, _ = shell(ctx, "rm -f "+Quote(temp))
	}
	return err
}

// Run runs a script that works on files, and turns its failure into an error.
func Run(ctx context.Context, shell Shell, script string) error {
	switch code, output, err := shell(ctx, "LC_ALL=C; export LC_ALL; "+script); {
	case err != nil || code == 0:
		return err
	case code == exitIsDirectory:
		return providerkit.Refuse(providers.ErrInvalid, "the path is a directory")
	case strings.HasSuffix(strings.TrimSpace(output), ": Permission denied"):
		return &providers.Error{Kind: fs.ErrPermission, Err: fmt.Errorf("%.300q", output)}
	default:
		return fmt.Errorf("exit code %d: %.300q", code, output)
	}
}
