package container

import (
	"context"
	_ "embed"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/hostfs"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

//go:embed files.sh
var filesSource string

var filesScript = hosted.FilesScript(filesSource)

// tempRemovalTimeout is how long a Write that has failed waits for its temporary file to be removed.
const tempRemovalTimeout = 5 * time.Second

func (s *Sandbox) onFile(ctx context.Context, op, name string, do func(abs string) error) error {
	return providerkit.OnPath(ctx, s.Kind+": "+op, s.Runtime, name, do)
}

// Open implements [providers.Sandbox].
func (s *Sandbox) Open(ctx context.Context, name string) (file io.ReadCloser, err error) {
	err = s.onFile(ctx, "open", name, func(abs string) error {
		p, err := s.start(ctx, s.ownTask(shell.Run("sh", filesScript, "send", abs)))
		if err != nil {
			return err
		}
		r, w := io.Pipe()
		sending, stop := context.WithCancel(ctx)
		context.AfterFunc(sending, func() { w.CloseWithError(sending.Err()) })
		go func() {
			defer stop()
			defer p.conn.Close()
			stderr := providers.NewOutputBuffer(0, 1024)
			code, err := p.run(sending, w, stderr, nil)
			if err == nil && code != 0 {
				err = hosted.FileError(code, stderr.String())
			}
			w.CloseWithError(err)
		}()
		// The script sends "+" once it has opened the file.
		if _, err := io.ReadFull(r, make([]byte, len("+"))); err != nil {
			return hosted.MarkNoEffect(err)
		}
		file = providerkit.Download(ctx, download{r, stop})
		return nil
	})
	return file, err
}

type download struct {
	io.Reader
	stop context.CancelFunc
}

func (d download) Close() error {
	d.stop()
	return nil
}

// Write implements [providers.Sandbox].
func (s *Sandbox) Write(ctx context.Context, name string, r io.Reader, mode fs.FileMode) error {
	return s.onFile(ctx, "write", name, func(abs string) error {
		temp := hostfs.TemporaryName()
		spare := hostfs.TemporaryName()
		permissions := strconv.FormatUint(uint64(mode.Perm()), 8)
		p, err := s.start(ctx, s.ownTask(shell.Run("sh", filesScript, "receive", abs, permissions, temp, spare)))
		if err != nil {
			return err
		}
		// Complete input ends with the temporary file's name. After a failure the input ends without it, so the
		// script removes that file.
		sending, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		trailer := providerkit.Reader(sending, strings.NewReader(temp))
		input := providerkit.Reader(sending, io.MultiReader(r, trailer))

		waiting, giveUp := context.WithCancel(context.WithoutCancel(ctx))
		defer giveUp()
		unwatch := context.AfterFunc(sending, func() {
			time.AfterFunc(tempRemovalTimeout, giveUp)
			_ = p.conn.CloseWrite()
		})
		defer unwatch()
		code, output, err := p.finish(waiting, func() {
			_, err := providerkit.Feed(p.conn, input, inputBuffer)
			if err != nil {
				fail(err)
				return
			}
			_ = p.conn.CloseWrite() // a broken connection also ends the output
		})
		switch {
		case err == nil && code == 0:
			return nil
		case sending.Err() != nil:
			return context.Cause(sending)
		case err != nil:
			return err
		}
		return hosted.FileError(code, output)
	})
}

// Stat implements [providers.Sandbox].
func (s *Sandbox) Stat(ctx context.Context, name string) (info providers.FileInfo, err error) {
	err = s.onFile(ctx, "stat", name, func(abs string) error {
		info, err = hosted.Runner(s.run).Stat(ctx, abs)
		return hosted.MarkNoEffect(err)
	})
	return info, err
}

// ReadDir implements [providers.Sandbox].
func (s *Sandbox) ReadDir(ctx context.Context, name string) (infos []providers.FileInfo, err error) {
	err = s.onFile(ctx, "read directory", name, func(abs string) error {
		infos, err = hosted.ListByCommand(ctx, s.Runtime, abs)
		return hosted.MarkNoEffect(err)
	})
	providerkit.SortByName(infos)
	return infos, err
}

// MkdirAll implements [providers.Sandbox].
func (s *Sandbox) MkdirAll(ctx context.Context, name string) error {
	return s.onFile(ctx, "make directory", name, func(abs string) error {
		return hosted.Runner(s.run).MkdirAll(ctx, abs)
	})
}

// RemoveAll implements [providers.Sandbox].
func (s *Sandbox) RemoveAll(ctx context.Context, name string) error {
	return s.onFile(ctx, "remove", name, func(abs string) error {
		if _, err := providerkit.ResolveRemovable(Workdir, abs); err != nil {
			return err
		}
		return hosted.Runner(s.run).RemoveAll(ctx, abs)
	})
}
