package main

import (
	"context"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/sandbind/sandbind"
)

const (
	maxUpload = 100 << 20
	maxListed = 2000
)

type file struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
	URL  string `json:"url"`
}

func fileURL(key sandbind.Key, name string) string {
	return "/conversations/" + url.PathEscape(key.Session) + (&url.URL{Path: "/files/" + name}).EscapedPath()
}

// listFiles reads the last checkpoint, so it wakes no sandbox and works at the cap. It goes level by level, so that a
// huge folder hides none of the files beside it.
func (c *chat) listFiles(w http.ResponseWriter, r *http.Request, key sandbind.Key) error {
	tree, err := c.sandboxes.Files(r.Context(), key)
	if err != nil {
		return err
	}
	files := []file{}
	for queue := []string{"."}; len(queue) > 0 && len(files) <= maxListed; queue = queue[1:] {
		entries, err := fs.ReadDir(tree, queue[0])
		if err != nil {
			return err
		}
		for _, entry := range entries {
			name := path.Join(queue[0], entry.Name())
			if entry.IsDir() && name != ".cache" {
				queue = append(queue, name)
			} else if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
				files = append(files, file{Path: name, Size: info.Size(), URL: fileURL(key, name)})
			}
		}
	}
	return writeJSON(w, map[string]any{"files": files[:min(len(files), maxListed)], "more": len(files) > maxListed})
}

// saveFiles brings into the checkpoint what a command has written since its turn ended.
func (c *chat) saveFiles(_ http.ResponseWriter, r *http.Request, key sandbind.Key) error {
	return c.sandboxes.Save(r.Context(), key)
}

// upload replaces a file only if the page says that the user has agreed.
func (c *chat) upload(w http.ResponseWriter, r *http.Request, key sandbind.Key) error {
	ctx, name := r.Context(), r.PathValue("name")
	if r.ContentLength > maxUpload {
		return &http.MaxBytesError{Limit: maxUpload}
	}
	if _, err := c.history.get(ctx, key); err != nil {
		return err
	}
	upload := c.sandboxes.UploadNew
	if r.URL.Query().Has("replace") {
		upload = c.sandboxes.Upload
	}
	if err := upload(ctx, key, name, http.MaxBytesReader(w, r.Body, maxUpload)); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if err := c.history.forgetUndo(ctx, key); err != nil {
		return err
	}
	return c.history.save(ctx, key, &entry{Kind: kindUpload, Text: name})
}

// download never lets the browser open a file as a page, since a stranger's code wrote it. An img element can still
// show a picture.
func (c *chat) download(w http.ResponseWriter, r *http.Request, key sandbind.Key) error {
	name := r.PathValue("name")
	tree, err := c.sandboxes.Files(r.Context(), key)
	if err != nil {
		return err
	}
	info, err := fs.Stat(tree, name)
	if err != nil || !info.Mode().IsRegular() {
		return problem{status: http.StatusNotFound, text: "There is no such file."}
	}
	content, err := tree.Open(name)
	if err != nil {
		return err
	}
	defer content.Close()

	contentType := mime.TypeByExtension(path.Ext(name))
	if !strings.HasPrefix(contentType, "image/") {
		contentType = "application/octet-stream"
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.FormatInt(info.Size(), 10))
	disposition := mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)})
	w.Header().Set("Content-Disposition", disposition)
	w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
	if r.Method == http.MethodHead {
		return nil
	}
	if _, err := io.Copy(w, content); err != nil {
		panic(http.ErrAbortHandler) // A short file must not pass for a whole one.
	}
	return nil
}
