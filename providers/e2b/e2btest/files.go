package e2btest

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/sandbind/sandbind/internal/hostfs"
	"github.com/sandbind/sandbind/providers/internal/emulator"
)

func (d *daemon) abs(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = "." + name[1:]
	}
	return d.machine.Abs(name)
}

// entry describes a path. For a link, the type and mode are its target's and the size is its own.
func (d *daemon) entry(abs string) (emulator.Object, error) {
	info, err := d.machine.Stat(abs, false)
	if err != nil {
		return nil, err
	}
	entry := emulator.Object{
		"name": path.Base(abs), "path": abs, "permissions": info.Mode().String(),
		"owner": d.machine.User, "group": d.machine.User, "modifiedTime": info.ModTime().UTC(),
	}
	if info.Size() > 0 {
		entry["size"] = strconv.FormatInt(info.Size(), 10)
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		entry["symlinkTarget"] = abs
		info, _ = d.machine.Stat(abs, true)
		if info == nil { // the link dangles
			return entry, nil
		}
		entry["symlinkTarget"] = d.machine.Real(abs, true)
	}
	entry["mode"] = uint32(info.Mode().Perm())
	if info.IsDir() {
		entry["type"] = "FILE_TYPE_DIRECTORY"
	} else if info.Mode().IsRegular() {
		entry["type"] = "FILE_TYPE_FILE"
	}
	return entry, nil
}

func lookupFailure(what, abs string, err error) *rpcError {
	if errors.Is(err, fs.ErrNotExist) {
		return rpcErrorf("not_found", "%s not found: lstat %s: %s", what, abs, emulator.Errno(err))
	}
	return rpcErrorf("internal", "error getting file info: lstat %s: %s", abs, emulator.Errno(err))
}

func (d *daemon) stat(asked message) (emulator.Object, *rpcError) {
	entry, err := d.entry(d.abs(asked.Path))
	if err != nil {
		return nil, lookupFailure("file", d.abs(asked.Path), err)
	}
	return emulator.Object{"entry": entry}, nil
}

func (d *daemon) listDir(asked message) (emulator.Object, *rpcError) {
	abs := d.abs(asked.Path)
	info, err := d.machine.Stat(abs, true)
	if err != nil {
		return nil, lookupFailure("path", abs, err)
	}
	if !info.IsDir() {
		return nil, rpcErrorf("invalid_argument", "path is not a directory: %s", abs)
	}
	entries := d.walk(abs, max(asked.Depth, 1))
	notUTF8 := func(entry emulator.Object) bool { return !utf8.ValidString(entry["path"].(string)) }
	if slices.ContainsFunc(entries, notUTF8) {
		return nil, rpcErrorf(
			"internal",
			"marshal message: proto: field filesystem.EntryInfo.name contains invalid UTF-8",
		)
	}
	if len(entries) > 0 {
		return emulator.Object{"entries": entries}, nil
	}
	return emulator.Object{}, nil
}

func (d *daemon) walk(dir string, depth int) (entries []emulator.Object) {
	names, _ := d.machine.Names(dir)
	for _, name := range names {
		entry, err := d.entry(path.Join(dir, name))
		if err != nil {
			continue
		}
		entries = append(entries, entry)
		if depth > 1 && entry["type"] == "FILE_TYPE_DIRECTORY" && entry["symlinkTarget"] == nil {
			entries = append(entries, d.walk(path.Join(dir, name), depth-1)...)
		}
	}
	return entries
}

func (d *daemon) makeDir(asked message) (emulator.Object, *rpcError) {
	abs := d.abs(asked.Path)
	switch info, err := d.machine.Stat(abs, true); {
	case err == nil && info.IsDir():
		return nil, rpcErrorf("already_exists", "directory already exists: %s", abs)
	case err == nil:
		return nil, rpcErrorf("invalid_argument", "path already exists but it is not a directory: %s", abs)
	}
	if err := d.machine.MkdirAll(abs, 0o755); err != nil {
		return nil, rpcErrorf("internal", "error creating directory %s: %s", abs, emulator.Errno(err))
	}
	return d.stat(asked)
}

func (d *daemon) move(asked message) (emulator.Object, *rpcError) {
	from := d.abs(asked.Source)
	to := d.abs(asked.Destination)
	switch err := d.machine.Rename(from, to); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, rpcErrorf("not_found", "source file not found: rename %s %s: %s", from, to, emulator.Errno(err))
	case err != nil:
		return nil, rpcErrorf("internal", "error renaming: rename %s %s: %s", from, to, emulator.Errno(err))
	}
	return d.stat(message{Path: to})
}

func (d *daemon) remove(asked message) (emulator.Object, *rpcError) {
	if err := d.machine.RemoveAll(d.abs(asked.Path)); err != nil {
		return nil, rpcErrorf("internal", "error removing file or directory: %s", emulator.Errno(err))
	}
	return emulator.Object{}, nil
}

func (d *daemon) onFiles(handle func(w http.ResponseWriter, r *http.Request, name string)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if user := r.URL.Query().Get("username"); d.knows(user) {
			handle(w, r, r.URL.Query().Get("path"))
		} else {
			fail(w, http.StatusUnauthorized, "error looking up user '%s': user: unknown user %[1]s", user)
		}
	}
}

func (d *daemon) download(w http.ResponseWriter, r *http.Request, name string) {
	abs := d.abs(name)
	file, err := d.machine.Open(abs)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		fail(w, http.StatusNotFound, "path '%s' does not exist", abs)
	case errors.Is(err, hostfs.ErrNotRegular):
		fail(w, http.StatusBadRequest, "path '%s' is a directory", abs)
	case err != nil:
		const message = "error checking if path exists '%s': stat %[1]s: %s"
		fail(w, http.StatusInternalServerError, message, abs, emulator.Errno(err))
	default:
		defer file.Close()
		info, _ := file.Stat()
		http.ServeContent(w, r, path.Base(abs), info.ModTime(), file)
	}
}

func (d *daemon) upload(w http.ResponseWriter, r *http.Request, name string) {
	written := []emulator.Object{}
	save := func(name string, content io.Reader) bool {
		abs := d.abs(name)
		switch _, err := d.machine.Save(abs, content); {
		case err == nil:
			written = append(written, emulator.Object{"name": path.Base(abs), "path": abs, "type": "file"})
			return true
		case errors.Is(err, syscall.EISDIR):
			fail(w, http.StatusBadRequest, "path is a directory: %s", abs)
		case errors.Is(err, syscall.ENOSPC):
			fail(w, http.StatusInsufficientStorage, "not enough disk space available")
		case errors.Is(err, syscall.ENOTDIR):
			fail(w, http.StatusInternalServerError, "error ensuring directories: path is a file: %s", path.Dir(abs))
		default:
			fail(w, http.StatusInternalServerError, "error writing file: %s", emulator.Errno(err))
		}
		return false
	}
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch form, err := r.MultipartReader(); {
	case kind == "application/octet-stream":
		if !save(name, r.Body) {
			return
		}
	case err != nil:
		const message = "unsupported content type: %s, expected multipart/form-data or application/octet-stream"
		fail(w, http.StatusBadRequest, message, kind)
		return
	default:
		for part, err := form.NextPart(); err == nil; part, err = form.NextPart() {
			_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
			if part.FormName() != "file" {
				continue
			}
			if !save(cmp.Or(name, params["filename"]), part) {
				return
			}
		}
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	emulator.JSON(w, http.StatusOK, written)
}
