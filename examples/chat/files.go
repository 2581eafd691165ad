package main

import (
	"fmt"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace"
)

const (
	maxUpload = 32 << 20
	maxListed = 2000
)

type file struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
}

type fileList struct {
	Files []file `json:"files"`
	More  bool   `json:"more"` // there are more than maxListed
}

// tree lists the files of the latest checkpoint, so looking at a conversation wakes no sandbox.
func (c *chat) tree(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	backups, err := c.backups.List(r.Context(), key)
	if err != nil {
		return err
	}
	latest := slices.IndexFunc(backups, func(b workspace.Backup) bool { return !b.Retained && !b.Discarded })
	if latest < 0 {
		return writeJSON(w, fileList{Files: []file{}})
	}
	tree, err := c.backups.FS(r.Context(), key, backups[latest].ID)
	if err != nil {
		return err
	}
	list, err := listFiles(tree)
	if err != nil {
		return err
	}
	return writeJSON(w, list)
}

// listFiles goes level by level, so that a huge folder hides none of the files beside it.
func listFiles(tree fs.FS) (fileList, error) {
	list := fileList{Files: []file{}}
	queue := []string{"."}
	for len(queue) > 0 {
		folder := queue[0]
		queue = queue[1:]
		entries, err := fs.ReadDir(tree, folder)
		if err != nil {
			return fileList{}, err
		}
		for _, entry := range entries {
			name := path.Join(folder, entry.Name())
			if entry.IsDir() && name != ".sandbind" {
				queue = append(queue, name)
				continue
			}
			if len(list.Files) == maxListed {
				list.More = true
				return list, nil
			}
			if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
				list.Files = append(list.Files, file{Path: name, Size: info.Size()})
			}
		}
	}
	return list, nil
}

// withFile takes a passive lease, which neither waits for a turn nor delays one.
func (c *chat) withFile(r *http.Request, key binding.Key, do func(lease *lifecycle.Lease, name string) error) error {
	name := r.PathValue("name")
	opts := []lifecycle.AcquireOption{lifecycle.Passive()}
	if !fs.ValidPath(name) {
		return errBadRequest
	}
	if r.Method != http.MethodPut { // a download makes no sandbox for a conversation that has had none
		if backups, err := c.backups.List(r.Context(), key); err == nil && len(backups) == 0 {
			opts = append(opts, lifecycle.NoNewSession())
		}
	}
	lease, err := c.acquire(r.Context(), key, opts...)
	if err != nil {
		return err
	}
	defer lease.Release()
	return do(lease, name)
}

func (c *chat) upload(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	if r.ContentLength > maxUpload {
		return &http.MaxBytesError{Limit: maxUpload}
	}
	return c.withFile(r, key, func(lease *lifecycle.Lease, name string) error {
		if err := lease.Write(r.Context(), name, http.MaxBytesReader(w, r.Body, maxUpload), 0o644); err != nil {
			return err
		}
		if err := c.history.begin(r.Context(), key, ""); err != nil {
			return err
		}
		c.save(r.Context(), lease, "")
		return c.history.save(r.Context(), key, &entry{Kind: "notice", Text: fmt.Sprint("Uploaded ", name)})
	})
}

// download holds its lease to the last byte, so a delete waits for it.
func (c *chat) download(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	return c.withFile(r, key, func(lease *lifecycle.Lease, name string) error {
		content, err := lease.Open(r.Context(), name)
		if err != nil {
			return err
		}
		defer content.Close()
		// Untrusted code wrote it, so the browser must not render it.
		w.Header().Set("Content-Type", "application/octet-stream")
		disposition := mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)})
		w.Header().Set("Content-Disposition", disposition)
		if _, err := io.Copy(w, content); err != nil {
			panic(http.ErrAbortHandler) // so that a short file does not pass for a whole one
		}
		return nil
	})
}
