package guest

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/guest/place"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

//go:generate go run ./build

var (
	//go:embed bin/amd64.gz
	amd64 []byte
	//go:embed bin/arm64.gz
	arm64 []byte
	// version is a digest of both programs.
	//
	//go:embed bin/version
	version     string
	programName = "guest-" + strings.TrimSpace(version)

	//go:embed install.sh
	installSource string
	installScript = shell.Script(installSource)
)

// programs has the guest for each answer of "uname -sm". They are unpacked here, since a sandbox may lack gzip.
var programs = map[string]func() []byte{
	"Linux x86_64":  unpacked(amd64),
	"Linux aarch64": unpacked(arm64),
}

func unpacked(packed []byte) func() []byte {
	return sync.OnceValue(func() []byte {
		r, _ := gzip.NewReader(bytes.NewReader(packed)) // A test has read both.
		program, _ := io.ReadAll(r)
		return program
	})
}

const installTimeout = 10 * time.Minute

// install puts the program into the first folder that can run it.
func (t target) install(ctx context.Context, machine string) error {
	if programs[machine] == nil {
		return fmt.Errorf("%w: the tools need Linux on amd64 or arm64, and the sandbox is %.40q",
			errors.ErrUnsupported, machine)
	}
	var reasons []string
	for _, folder := range place.Folders(t) {
		reason, err := wait.For(ctx, "the sandbox", installTimeout, func(ctx context.Context) (string, error) {
			return t.upload(ctx, folder, programs[machine]())
		})
		if err != nil || reason == "" {
			return err
		}
		reasons = append(reasons, path.Dir(folder)+" "+reason)
	}
	return fmt.Errorf("%w: the tools' program cannot be installed in the sandbox: %s",
		providers.ErrCapacity, strings.Join(reasons, ", "))
}

// upload returns why a folder cannot have the program, or "".
func (t target) upload(ctx context.Context, folder string, program []byte) (reason string, _ error) {
	script := shell.Run("sh", installScript, folder, programName, strconv.Itoa(len(program)), random.Hex(8))
	err := t.call(ctx, func(ctx context.Context, s providers.Sandbox) error {
		printed := providers.NewOutputBuffer(80, 0)
		result, err := s.Exec(ctx, providers.Command{
			Args:   script.Argv,
			Env:    script.Env,
			Dir:    "/",
			Stdin:  bytes.NewReader(program),
			Stdout: printed,
		})
		if result.ExitCode != 0 {
			reason = cmp.Or(strings.TrimSpace(printable(printed.String())), "cannot be written to")
		}
		return err
	})
	return reason, err
}
