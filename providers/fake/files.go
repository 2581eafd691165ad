package fake

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// file is a file or a directory. Its data is never changed in place.
type file struct {
	data    []byte
	mode    fs.FileMode
	modTime time.Time
}

func emptyWorkspace() map[string]file {
	dir := file{mode: fs.ModeDir | 0o755, modTime: time.Now()}
	return map[string]file{"/": dir, workdir: dir}
}

func (s *sandbox) onFile(ctx context.Context, op Op, name string, do func(m *machine, abs string) error) error {
	return s.provider.call(ctx, op, s.id, func(Config) error { return s.at(name, do) })
}

func (s *sandbox) at(name string, do func(m *machine, abs string) error) error {
	abs, err := providerkit.Resolve(workdir, name)
	if err != nil {
		return err
	}
	return s.running(func(m *machine) error { return do(m, abs) })
}

func (m *machine) lookUp(abs string) (file, error) {
	f, ok := m.files[abs]
	if !ok {
		return f, providerkit.Refuse(fs.ErrNotExist, "%q", abs)
	}
	return f, nil
}

func (m *machine) mkdirAll(abs string) error {
	if f, ok := m.files[abs]; ok {
		return requireKind(f, abs, true)
	}
	if err := m.mkdirAll(path.Dir(abs)); err != nil {
		return err
	}
	m.files[abs] = file{mode: fs.ModeDir | 0o755, modTime: time.Now()}
	return nil
}

func requireKind(f file, abs string, dir bool) error {
	switch {
	case dir && !f.mode.IsDir():
		return providerkit.Invalid("%q is not a directory", abs)
	case !dir && f.mode.IsDir():
		return providerkit.Invalid("%q is a directory", abs)
	}
	return nil
}

func (f file) info(abs string) providers.FileInfo {
	return providers.FileInfo{Name: path.Base(abs), Size: int64(len(f.data)), Mode: f.mode, ModTime: f.modTime}
}

func (s *sandbox) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	var content *bytes.Reader
	var alive context.Context
	err := s.onFile(ctx, OpOpen, name, func(m *machine, abs string) error {
		f, err := m.lookUp(abs)
		if err != nil {
			return err
		}
		content = bytes.NewReader(f.data)
		alive = m.running
		return requireKind(f, abs, false)
	})
	if err != nil {
		return nil, err
	}
	whileRunning := providerkit.ReaderFunc(func(p []byte) (int, error) {
		if alive.Err() != nil {
			return 0, errStopped()
		}
		return content.Read(p)
	})
	return providerkit.Download(ctx, io.NopCloser(whileRunning)), nil
}

func (s *sandbox) Write(ctx context.Context, name string, r io.Reader, mode fs.FileMode) error {
	return s.provider.call(ctx, OpWrite, s.id, func(Config) error {
		err := s.at(name, func(m *machine, abs string) error {
			return requireKind(m.files[abs], abs, false)
		})
		if err != nil {
			return err
		}
		data, err := io.ReadAll(providerkit.Input(ctx, r))
		if err != nil {
			return err
		}
		return s.at(name, func(m *machine, abs string) error {
			if err := m.mkdirAll(path.Dir(abs)); err != nil {
				return err
			}
			m.files[abs] = file{data: data, mode: mode.Perm(), modTime: time.Now()}
			return nil
		})
	})
}

func (s *sandbox) Stat(ctx context.Context, name string) (providers.FileInfo, error) {
	var info providers.FileInfo
	err := s.onFile(ctx, OpStat, name, func(m *machine, abs string) error {
		f, err := m.lookUp(abs)
		info = f.info(abs)
		return err
	})
	return result(info, err)
}

func (s *sandbox) ReadDir(ctx context.Context, name string) ([]providers.FileInfo, error) {
	var infos []providers.FileInfo
	err := s.onFile(ctx, OpReadDir, name, func(m *machine, abs string) error {
		dir, err := m.lookUp(abs)
		if err != nil {
			return err
		}
		for _, child := range slices.Sorted(maps.Keys(m.files)) {
			if child != abs && path.Dir(child) == abs {
				infos = append(infos, m.files[child].info(child))
			}
		}
		return requireKind(dir, abs, true)
	})
	return result(infos, err)
}

func (s *sandbox) MkdirAll(ctx context.Context, name string) error {
	return s.onFile(ctx, OpMkdirAll, name, (*machine).mkdirAll)
}

func (s *sandbox) RemoveAll(ctx context.Context, name string) error {
	return s.onFile(ctx, OpRemoveAll, name, func(m *machine, abs string) error {
		if _, err := providerkit.ResolveRemovable(workdir, abs); err != nil {
			return err
		}
		maps.DeleteFunc(m.files, func(name string, _ file) bool {
			_, inside := providerkit.Below(abs, name)
			return inside
		})
		return nil
	})
}

// SetAttributes implements [providerkit.InMemory].
func (s *sandbox) SetAttributes(name string, mode fs.FileMode, modTime time.Time) error {
	return s.at(name, func(m *machine, abs string) error {
		f, err := m.lookUp(abs)
		if err == nil {
			m.files[abs] = file{data: f.data, mode: f.mode.Type() | mode.Perm(), modTime: cmp.Or(modTime, f.modTime)}
		}
		return err
	})
}
