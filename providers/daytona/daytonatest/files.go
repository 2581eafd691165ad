package daytonatest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"path"
	"strconv"
	"strings"

	"github.com/sandbind/sandbind/providers/internal/emulator"
)

func (t *toolbox) routeFiles() {
	// The daemon that was recorded gives most of its file errors no body.
	route := func(pattern string, success int, do func(r *http.Request, name string) (any, error)) {
		t.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			switch reply, err := do(r, r.URL.Query().Get("path")); {
			case err != nil:
				w.WriteHeader(statusFor(err))
			case reply == nil:
				w.WriteHeader(success)
			default:
				emulator.JSON(w, success, reply)
			}
		})
	}
	route("GET /files/info", http.StatusOK, func(_ *http.Request, name string) (any, error) { return t.info(name) })
	route("GET /files", http.StatusOK, t.list)
	route("DELETE /files", http.StatusNoContent, t.remove)
	route("POST /files/move", http.StatusOK, t.move)
	route("POST /files/folder", http.StatusCreated, func(r *http.Request, name string) (any, error) {
		return nil, t.machine.MkdirAll(name, modeOf(r))
	})
	route("POST /files/permissions", http.StatusOK, func(r *http.Request, name string) (any, error) {
		return nil, t.machine.Chmod(name, modeOf(r))
	})
	t.HandleFunc("GET /files/download", t.download)
	t.HandleFunc("POST /files/bulk-upload", t.bulkUpload)
	t.HandleFunc("POST /files/bulk-download", t.bulkDownload)
}

func statusFor(err error) int {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return http.StatusNotFound
	case errors.Is(err, fs.ErrPermission):
		return http.StatusForbidden
	case errors.Is(err, fs.ErrExist):
		return http.StatusConflict
	}
	return http.StatusBadRequest
}

func modeOf(r *http.Request) fs.FileMode {
	bits, _ := strconv.ParseUint(cmp.Or(r.URL.Query().Get("mode"), "0755"), 8, 32)
	return fs.FileMode(bits)
}

// info follows links, and never tells of them.
func (t *toolbox) info(name string) (emulator.Object, error) {
	info, err := t.machine.Stat(name, true)
	if err != nil {
		return nil, err
	}
	return emulator.Object{
		"name":        path.Base(t.machine.Abs(name)),
		"size":        info.Size(),
		"isDir":       info.IsDir(),
		"mode":        info.Mode().String(),
		"permissions": fmt.Sprintf("%04o", info.Mode().Perm()),
		"owner":       "1000",
		"group":       "1000",
		"modTime":     info.ModTime().UTC().String(),
		"modifiedAt":  info.ModTime().UTC(),
	}, nil
}

func (t *toolbox) list(_ *http.Request, dir string) (any, error) {
	names, err := t.machine.Names(dir)
	infos := []emulator.Object{}
	for _, name := range names {
		if info, err := t.info(path.Join(t.machine.Abs(dir), name)); err == nil {
			infos = append(infos, info)
		}
	}
	return infos, err
}

func (t *toolbox) remove(r *http.Request, name string) (any, error) {
	info, err := t.machine.Stat(name, true)
	if err != nil {
		return nil, err
	}
	recursive := r.URL.Query().Get("recursive") == "true"
	if name == "" || (info.IsDir() && !recursive) {
		return nil, fs.ErrInvalid
	}
	return nil, t.machine.RemoveAll(name)
}

func (t *toolbox) move(r *http.Request, _ string) (any, error) {
	from := r.URL.Query().Get("source")
	to := r.URL.Query().Get("destination")
	if _, err := t.machine.Stat(to, true); err == nil {
		return nil, fs.ErrExist
	}
	return nil, t.machine.Rename(from, to)
}

func (t *toolbox) download(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Query().Get("path")
	info, err := t.machine.Stat(name, true)
	if err == nil && info.Mode()&0o400 == 0 { // checked here, since the emulator may run as root
		http.Error(w, "403 Forbidden", http.StatusForbidden)
		return
	}
	file, err := t.machine.Open(name)
	if err != nil || info == nil {
		w.WriteHeader(statusFor(err))
		return
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", info.ModTime(), file)
}

func (t *toolbox) bulkUpload(w http.ResponseWriter, r *http.Request) {
	var written []emulator.Object
	var failures []string
	form, err := r.MultipartReader()
	if err != nil {
		emulator.JSON(w, http.StatusBadRequest, emulator.Object{"errors": []string{"invalid multipart form"}})
		return
	}
	paths := map[string]string{}
	for part, err := form.NextPart(); err == nil; part, err = form.NextPart() {
		index, field, _ := strings.Cut(part.FormName(), ".")
		switch name := paths[index]; {
		case field == "path":
			value, _ := io.ReadAll(io.LimitReader(part, 8<<10))
			paths[index] = strings.TrimSpace(string(value))
		case name == "":
			failures = append(failures, index+": missing .path metadata")
		default:
			if size, err := t.machine.Save(name, part); err != nil {
				failures = append(failures, fmt.Sprintf("%s: create: open %[1]s: %s", name, emulator.Errno(err)))
			} else {
				written = append(written, emulator.Object{"path": name, "bytes": size})
			}
		}
	}
	if failures != nil {
		emulator.JSON(w, http.StatusBadRequest, emulator.Object{"errors": failures, "files": written})
	} else {
		emulator.JSON(w, http.StatusOK, emulator.Object{"files": written})
	}
}

func (t *toolbox) bulkDownload(w http.ResponseWriter, r *http.Request) {
	var asked struct{ Paths []string }
	if !readBody(w, r, &asked) {
		return
	}
	form := multipart.NewWriter(w)
	defer form.Close()
	_ = form.SetBoundary("DAYTONA-FILE-BOUNDARY")
	w.Header().Set("Content-Type", form.FormDataContentType())
	addPart := func(kind, name, contentType string, content io.Reader) {
		disposition := mime.FormatMediaType("form-data", map[string]string{"name": kind, "filename": name})
		header := textproto.MIMEHeader{"Content-Disposition": {disposition}, "Content-Type": {contentType}}
		if part, err := form.CreatePart(header); err == nil {
			_, _ = io.Copy(part, content) // it fails only if the client has gone
		}
	}
	for _, name := range asked.Paths {
		file, err := t.machine.Open(name)
		if err == nil {
			addPart("file", name, "application/octet-stream", file)
			_ = file.Close()
			continue
		}
		code := "INVALID_FILE_PATH"
		if errors.Is(err, fs.ErrNotExist) {
			code = "FILE_NOT_FOUND"
		}
		message := name + ": " + emulator.Errno(err)
		failure, _ := json.Marshal(emulator.Object{"statusCode": statusFor(err), "code": code, "message": message})
		addPart("error", name, "application/json", strings.NewReader(string(failure)))
	}
}
