package e2b

import (
	"context"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

// onFile sends only absolute paths, since the daemon gives "~" and the empty path meanings of their own.
func (s *sandbox) onFile(ctx context.Context, op, name string, do func(abs string) error) error {
	return providerkit.OnPath(ctx, "e2b: "+op, s, name, do)
}

func (s *sandbox) Open(ctx context.Context, name string) (file io.ReadCloser, err error) {
	err = s.onFile(ctx, "open", name, func(abs string) error {
		file, err = s.envd.Download(ctx, abs)
		if err == nil {
			file = providerkit.Download(ctx, file)
		}
		if rest.Failure(err).Says(http.StatusNotFound, "path '", "does not exist") {
			return hosted.Refused(fs.ErrNotExist, err)
		}
		return hosted.MarkNoEffect(s.classify(ctx, err))
	})
	return file, err
}

func (s *sandbox) Write(ctx context.Context, name string, r io.Reader, mode fs.FileMode) error {
	return s.onFile(ctx, "write", name, func(abs string) error {
		upload := func(ctx context.Context, temp string) error { return s.classify(ctx, s.envd.Upload(ctx, temp, r)) }
		return hosted.Runner(s.run).WriteAtomic(ctx, abs, mode, upload, s.envd.Remove)
	})
}

func (s *sandbox) Stat(ctx context.Context, name string) (info providers.FileInfo, err error) {
	err = s.onFile(ctx, "stat", name, func(abs string) error {
		entry, err := s.envd.Stat(ctx, abs)
		if err == nil && isLink(entry) {
			// The size is the link's own, and a dangling link gives itself as its target.
			if entry.Type == "" || entry.SymlinkTarget == "" || entry.SymlinkTarget == entry.Path {
				return providerkit.Refuse(fs.ErrNotExist, "%q is a dangling link", name)
			}
			entry, err = s.envd.Stat(ctx, entry.SymlinkTarget)
		}
		info = describeEntry(entry)
		info.Name = path.Base(abs)
		return hosted.MarkNoEffect(s.classify(ctx, err))
	})
	return info, err
}

func (s *sandbox) ReadDir(ctx context.Context, name string) (infos []providers.FileInfo, err error) {
	err = s.onFile(ctx, "read directory", name, func(abs string) error {
		entries, err := s.envd.ListDir(ctx, abs)
		e := rest.Failure(err)
		// The daemon fails in this way on a name that is not UTF-8.
		cannotEncode := e.Code == "internal" && hosted.FileErrorKind(e.Verbatim()) == nil
		if e.TooLong || cannotEncode {
			infos, err = hosted.ListByCommand(ctx, s, abs)
			return hosted.MarkNoEffect(err)
		}
		for _, entry := range entries {
			infos = append(infos, describeEntry(entry))
		}
		return hosted.MarkNoEffect(s.classify(ctx, err))
	})
	providerkit.SortByName(infos)
	return infos, err
}

func (s *sandbox) MkdirAll(ctx context.Context, name string) error {
	return s.onFile(ctx, "make directory", name, func(abs string) error {
		if err := s.envd.MakeDir(ctx, abs); rest.Failure(err).Code != "already_exists" {
			return s.classify(ctx, err)
		}
		return nil
	})
}

func (s *sandbox) RemoveAll(ctx context.Context, name string) error {
	return s.onFile(ctx, "remove", name, func(abs string) error {
		if _, err := providerkit.ResolveRemovable(s.workdir, abs); err != nil {
			return err
		}
		return s.classify(ctx, s.envd.Remove(ctx, abs))
	})
}

func isLink(e wire.Entry) bool {
	hasLinkType := e.Type == "FILE_TYPE_SYMLINK" || strings.HasPrefix(e.Permissions, "L")
	return e.IsSymlink || e.SymlinkTarget != "" || hasLinkType
}

func describeEntry(e wire.Entry) providers.FileInfo {
	size, _ := e.Size.Int64() // left out if zero
	info := providers.FileInfo{Name: e.Name, Size: size, Mode: fs.FileMode(e.Mode).Perm(), ModTime: e.ModifiedTime}
	switch {
	case isLink(e):
		info.Mode |= fs.ModeSymlink
	case e.Type == "FILE_TYPE_DIRECTORY":
		info.Mode |= fs.ModeDir
	case e.Type != "FILE_TYPE_FILE":
		info.Mode |= fs.ModeIrregular
	}
	return info
}
