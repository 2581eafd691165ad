package conformance

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
)

// box is a running sandbox, and a folder in it that is the case's own.
type box struct {
	*providerCheck
	providers.Sandbox
	dir string
}

func (c *providerCheck) box() box { return c.boxFrom(c.spec()) }

func (c *providerCheck) boxFrom(spec providers.Spec) box {
	sandbox := c.connect(c.Provider, c.create(spec).ID)
	b := box{providerCheck: c, Sandbox: sandbox, dir: "conformance-" + random.Hex(4)}
	c.ok("MkdirAll", b.MkdirAll(c.ctx, b.dir))
	return b
}

func (b box) path(name string) string { return b.dir + "/" + name }

func (b box) write(name, content string) {
	b.ok(fmt.Sprintf("Write of %q", name), b.Write(b.ctx, b.path(name), strings.NewReader(content), 0o644))
}

func (b box) read(name string) string {
	f, err := b.Open(b.ctx, b.path(name))
	b.ok(fmt.Sprintf("Open of %q", name), err)
	data, err := io.ReadAll(f)
	b.ok(fmt.Sprintf("reading %q", name), errors.Join(err, f.Close()))
	return string(data)
}

func (b box) names(dir string) []string {
	infos, err := b.ReadDir(b.ctx, b.path(dir))
	b.ok("ReadDir", err)
	var names []string
	for _, info := range infos {
		names = append(names, info.Name)
	}
	return names
}

// execResult is how a command ended.
type execResult struct {
	ExitCode       int
	Stdout, Stderr string
}

// exec runs a command, by default in the box's folder.
func (b box) exec(cmd providers.Command) execResult {
	var stdout, stderr bytes.Buffer
	cmd.Dir = cmp.Or(cmd.Dir, b.dir)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	result, err := b.Exec(b.ctx, cmd)
	b.ok(fmt.Sprintf("Exec of %.200q", cmd.Argv()), err)
	return execResult{result.ExitCode, stdout.String(), stderr.String()}
}

func (b box) shell(line string) execResult { return b.exec(providers.Command{Shell: line}) }

// everyCall makes each call of a handle once, and returns the errors.
func (b box) everyCall(ctx context.Context) map[string]error {
	f, openErr := b.Open(ctx, b.path("file"))
	if openErr == nil {
		_ = f.Close()
	}
	return map[string]error{
		"Open":      openErr,
		"Exec":      errOf(b.Exec(ctx, providers.Command{Args: []string{"rm", b.path("file")}})),
		"Write":     b.Write(ctx, b.path("file"), strings.NewReader("changed"), 0o644),
		"Stat":      errOf(b.Stat(ctx, b.path("file"))),
		"ReadDir":   errOf(b.ReadDir(ctx, b.dir)),
		"MkdirAll":  b.MkdirAll(ctx, b.path("dir")),
		"RemoveAll": b.RemoveAll(ctx, b.path("file")),
	}
}
