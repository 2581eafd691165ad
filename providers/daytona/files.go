package daytona

import (
	"context"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

func (s *sandbox) onFile(op, name string, do func(abs string) error) error {
	return providerkit.OnPath("daytona: "+op, s, name, do)
}

func (s *sandbox) Open(ctx context.Context, name string) (file io.ReadCloser, err error) {
	err = s.onFile("open", name, func(abs string) error {
		file, err = s.toolbox.Download(ctx, abs)
		return hosted.Harmless(s.classify(ctx, err))
	})
	return file, err
}

func (s *sandbox) Write(ctx context.Context, name string, r io.Reader, mode fs.FileMode) error {
	return s.onFile("write", name, func(abs string) error {
		return hosted.WriteAtomic(ctx, s.shell, abs, mode, func(temp string) error { return s.classify(ctx, s.toolbox.Upload(ctx, temp, r)) })
	})
}

func (s *sandbox) Stat(ctx context.Context, name string) (info providers.FileInfo, err error) {
	err = s.onFile("stat", name, func(abs string) error {
		found, err := s.toolbox.Info(ctx, abs)
		info = describeFile(found)
		return hosted.Harmless(s.classify(ctx, err))
	})
	return info, err
}

func (s *sandbox) ReadDir(ctx context.Context, name string) (infos []providers.FileInfo, err error) {
	err = s.onFile("read directory", name, func(abs string) error {
		listed, err := s.toolbox.List(ctx, abs)
		for _, found := range listed {
			infos = append(infos, describeFile(found))
		}
		return hosted.Harmless(s.classify(ctx, err))
	})
	slices.SortFunc(infos, func(a, b providers.FileInfo) int { return strings.Compare(a.Name, b.Name) })
	return infos, err
}

func (s *sandbox) MkdirAll(ctx context.Context, name string) error {
	return s.onFile("make directory", name, func(abs string) error { return s.classify(ctx, s.toolbox.MakeFolder(ctx, abs)) })
}

// RemoveAll uses rm, since the daemon's own delete cannot see a dangling link.
func (s *sandbox) RemoveAll(ctx context.Context, name string) error {
	return s.onFile("remove", name, func(abs string) error {
		if _, err := providerkit.ResolveRemovable(s.workdir, abs); err != nil {
			return err
		}
		return hosted.Run(ctx, s.shell, "rm -rf "+hosted.Quote(abs))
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
