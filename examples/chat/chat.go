package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"mime"
	"net/http"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

const (
	maxUpload  = 32 << 20
	maxCode    = 64 << 10
	maxOutput  = 1 << 20
	maxRunTime = 2 * time.Minute
)

type chat struct {
	manager *lifecycle.Manager
	backups workspace.Backups
}

// acquire touches the sandbox once, so that one deleted from outside is replaced before the turn, not after.
func (c *chat) acquire(ctx context.Context, key binding.Key) (*lifecycle.Lease, error) {
	lease, err := c.manager.Acquire(ctx, key)
	if err != nil {
		return nil, err
	}
	if _, err := lease.Stat(ctx, "."); err == nil {
		return lease, nil
	}
	lease.Release()
	return c.manager.Acquire(ctx, key)
}

// save backs up after each change. A real backend may leave that to the idle sweep.
func (c *chat) save(ctx context.Context, lease *lifecycle.Lease) {
	if _, err := c.backups.Save(ctx, lease); err != nil {
		log.Printf("%q", err.Error())
	}
}

func (c *chat) show(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	var state struct {
		Files  []string      `json:"files"`
		Loss   binding.Token `json:"loss,omitempty"` // lets the page tell each loss once
		Notice string        `json:"notice,omitempty"`
	}
	// Looking at a new conversation makes no sandbox. One that has been used has a backup.
	if used, err := c.backups.List(r.Context(), key); err != nil || len(used) == 0 {
		return errors.Join(err, json.NewEncoder(w).Encode(state))
	}
	lease, err := c.acquire(r.Context(), key)
	if err != nil {
		return err
	}
	defer lease.Release()
	if loss, lost := lease.LastLoss(); lost {
		state.Loss, state.Notice = loss.Token, "This workspace was lost and has been replaced. Its files are as they were at "+
			lease.RestoredAt().Format("15:04:05 MST, 2 Jan 2006")+"."
	}
	files, err := lease.ReadDir(r.Context(), ".")
	if err != nil {
		return err
	}
	for _, file := range files {
		if file.Mode.IsRegular() && !strings.HasPrefix(file.Name, ".") {
			state.Files = append(state.Files, file.Name)
		}
	}
	return json.NewEncoder(w).Encode(state)
}

func (c *chat) withFile(r *http.Request, key binding.Key, do func(lease *lifecycle.Lease, name string) error) error {
	name := r.PathValue("name")
	if !fs.ValidPath(name) || strings.Contains(name, "/") {
		return errBadRequest
	}
	lease, err := c.acquire(r.Context(), key)
	if err != nil {
		return err
	}
	defer lease.Release()
	return do(lease, name)
}

func (c *chat) upload(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	return c.withFile(r, key, func(lease *lifecycle.Lease, name string) error {
		if err := lease.Write(r.Context(), name, http.MaxBytesReader(w, r.Body, maxUpload), 0o644); err != nil {
			return err
		}
		c.save(r.Context(), lease)
		return nil
	})
}

// download holds its lease to the last byte, so a delete waits for it.
func (c *chat) download(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	return c.withFile(r, key, func(lease *lifecycle.Lease, name string) error {
		file, err := lease.Open(r.Context(), name)
		if err != nil {
			return err
		}
		defer file.Close()
		// Untrusted code wrote it, so the browser must not render it.
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
		if _, err := io.Copy(w, file); err != nil {
			panic(http.ErrAbortHandler) // so that a short file does not pass for a whole one
		}
		return nil
	})
}

// toolCall is what a model's code tool would send. Here the page sends it.
type toolCall struct{ Language, Code string }

// run is where a model's tool call goes: take the lease for the turn, run the call, and give the model the
// output instead of streaming it to the page.
func (c *chat) run(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	var call toolCall
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxCode)).Decode(&call); err != nil {
		return errors.Join(errBadRequest, err)
	}
	interpreter := map[string][]string{"python": {"python3", "-u", "-c"}, "shell": {"sh", "-c"}}[call.Language]
	if interpreter == nil {
		return errBadRequest
	}
	lease, err := c.acquire(r.Context(), key)
	if err != nil {
		return err
	}
	defer lease.Release()

	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	ctx, cancel := context.WithTimeout(r.Context(), maxRunTime)
	defer cancel()
	out := &liveOutput{w: w}
	switch result, err := lease.Exec(ctx, providers.Command{Args: append(interpreter, call.Code), Stdout: out, Stderr: out}); {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, errTooMuchOutput):
		fmt.Fprint(w, "\n[stopped: it ran for too long, or printed too much]")
	case err != nil:
		_, message := explain(err)
		fmt.Fprintf(w, "\n[%s]", message)
	default:
		fmt.Fprintf(w, "\n[exit code %d]", result.ExitCode)
	}
	c.save(r.Context(), lease)
	return nil
}

var errTooMuchOutput = errors.New("too much output")

type liveOutput struct {
	w    http.ResponseWriter
	sent int
}

func (o *liveOutput) Write(p []byte) (int, error) {
	if o.sent += len(p); o.sent > maxOutput {
		return 0, errTooMuchOutput
	}
	n, err := o.w.Write(p)
	return n, errors.Join(err, http.NewResponseController(o.w).Flush())
}

// end goes on if the user leaves. A pending delete is on record, and the sweep will finish it.
func (c *chat) end(_ http.ResponseWriter, r *http.Request, key binding.Key) error {
	if err := c.manager.End(context.WithoutCancel(r.Context()), key); !errors.Is(err, lifecycle.ErrPending) {
		return err
	}
	return nil
}
