package daytona

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

func (s *sandbox) onFile(ctx context.Context, op, name string, do func(abs string) error) error {
	return providerkit.OnPath(ctx, "daytona: "+op, s, name, do)
}

func (s *sandbox) Open(ctx context.Context, name string) (file io.ReadCloser, err error) {
	err = s.onFile(ctx, "open", name, func(abs string) error {
		file, err = s.toolbox.Download(ctx, abs)
		if err == nil {
			file = providerkit.Download(ctx, file)
		}
		return hosted.MarkNoEffect(s.classify(ctx, err))
	})
	return file, err
}

func (s *sandbox) Write(ctx context.Context, name string, r io.Reader, mode fs.FileMode) error {
	return s.onFile(ctx, "write", name, func(abs string) error {
		upload := func(ctx context.Context, temp string) error {
			return s.classify(ctx, s.toolbox.Upload(ctx, temp, r))
		}
		return hosted.Runner(s.run).WriteAtomic(ctx, abs, mode, upload, hosted.Runner(s.run).RemoveAll)
	})
}

func (s *sandbox) Stat(ctx context.Context, name string) (info providers.FileInfo, err error) {
	err = s.onFile(ctx, "stat", name, func(abs string) error {
		found, err := s.toolbox.Info(ctx, abs)
		info = describeFile(found)
		return hosted.MarkNoEffect(s.classify(ctx, err))
	})
	return info, err
}

func (s *sandbox) ReadDir(ctx context.Context, name string) (infos []providers.FileInfo, err error) {
	err = s.onFile(ctx, "read directory", name, func(abs string) error {
		listed, err := s.toolbox.List(ctx, abs)
		if rest.Failure(err).TooLong {
			infos, err = hosted.ListByCommand(ctx, s, abs)
			return hosted.MarkNoEffect(err)
		}
		for _, found := range listed {
			infos = append(infos, describeFile(found))
		}
		return hosted.MarkNoEffect(s.classify(ctx, err))
	})
	providerkit.SortByName(infos)
	return infos, err
}

func (s *sandbox) MkdirAll(ctx context.Context, name string) error {
	return s.onFile(ctx, "make directory", name, func(abs string) error {
		err := s.classify(ctx, s.toolbox.MakeFolder(ctx, abs))
		if errors.Is(err, providers.ErrInvalid) { // the daemon gives no reason, and it may be a full disk
			return hosted.Runner(s.run).MkdirAll(ctx, abs)
		}
		return err
	})
}

// RemoveAll uses rm, since the daemon's own delete cannot see a dangling link.
func (s *sandbox) RemoveAll(ctx context.Context, name string) error {
	return s.onFile(ctx, "remove", name, func(abs string) error {
		if _, err := providerkit.ResolveRemovable(s.workdir, abs); err != nil {
			return err
		}
		return hosted.Runner(s.run).RemoveAll(ctx, abs)
	})
}

func describeFile(f wire.FileInfo) providers.FileInfo {
	bits, _ := strconv.ParseUint(f.Permissions, 8, 32)
	info := providers.FileInfo{Name: f.Name, Size: f.Size, Mode: fs.FileMode(bits).Perm(), ModTime: f.ModifiedAt}
	// The type comes before the nine permission letters, as in Go's FileMode.
	switch kind := f.Mode[:max(0, len(f.Mode)-9)]; {
	case f.IsDir:
		info.Mode |= fs.ModeDir
	case strings.ContainsAny(kind, "DpS?"):
		info.Mode |= fs.ModeIrregular
	}
	return info
}
