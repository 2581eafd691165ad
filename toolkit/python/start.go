package python

import (
	"archive/zip"
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"sync"

	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/internal/folders"
	"github.com/sandbind/sandbind/toolkit/process"
)

// processName is the interpreter's in the sandbox's process table.
const processName = "sandbind-python"

//go:embed runtime/*.py
var sources embed.FS

// archive holds the runtime, uncompressed since a Python may lack zlib.
var archive = sync.OnceValue(func() []byte {
	var data bytes.Buffer
	w := zip.NewWriter(&data)
	names, _ := fs.Glob(sources, "runtime/*.py") // none of these calls can fail, in memory
	for _, name := range names {
		source, _ := sources.ReadFile(name)
		file, _ := w.CreateHeader(&zip.FileHeader{Name: path.Base(name)})
		_, _ = file.Write(source)
	}
	_ = w.Close()
	return data.Bytes()
})

const (
	// useSystem makes a script run the system's own programs and libraries, whatever the user has installed.
	useSystem = "PATH=/usr/bin:/bin:$PATH; unset LD_LIBRARY_PATH LD_PRELOAD; "
	install   = useSystem + `mkdir -p -m 700 "$0" && cat >"$0/$1" && mv "$0/$1" "$0/runtime.zip"`
	// bootstrap takes the workspace off the path before it imports anything.
	bootstrap = `import sys
if sys.version_info < (3, 9): sys.exit("it is Python %d.%d, and cells need 3.9 or later" % sys.version_info[:2])
sys.path = [sys.argv[1] + "/runtime.zip"] + [path for path in sys.path if path]
import sandbind_server
sandbind_server.main(sys.argv[1])`
)

// start starts the server unless it is running. If this caller has just done that, an ended one is an error.
func start(ctx context.Context, s providers.Sandbox, program string, again bool) error {
	folder := folders.Python(s)
	if again {
		out, err := process.Read(ctx, s, processName, 0)
		if err == nil && out.Status.State == process.Exited && out.Status.ExitCode < 128 {
			return fmt.Errorf(
				"%w: the sandbox's %s cannot run cells: %q",
				errors.ErrUnsupported,
				program,
				out.Data[max(0, len(out.Data)-500):],
			)
		} else if err == nil && !out.Status.State.Ended() {
			return nil
		}
	}
	result, err := s.Exec(
		ctx,
		providers.Command{
			Args:  []string{"/bin/sh", "-c", install, folder, random.Hex(8)},
			Dir:   "/",
			Stdin: bytes.NewReader(archive()),
		},
	)
	if err != nil {
		return err
	} else if result.ExitCode != 0 {
		return fmt.Errorf("%w: the sandbox's /var/tmp is missing, full or read-only", providers.ErrCapacity)
	}
	spec := process.Spec{Args: []string{program, "-u", "-c", bootstrap, folder}, MaxOutput: 64 << 10}
	status, err := process.Start(ctx, s, processName, spec)
	if (err == nil || errors.Is(err, process.ErrNameTaken)) && status.State.Ended() && !status.StartedNow {
		if err = process.Remove(ctx, s, processName); err == nil || errors.Is(err, process.ErrNoProcess) {
			_, err = process.Start(ctx, s, processName, spec)
		}
	}
	if errors.Is(err, process.ErrNameTaken) || errors.Is(err, process.ErrRunning) { // another caller has started one
		return nil
	}
	return err
}
