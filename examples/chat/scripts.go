package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// These two routes are for scripts, and use a lease with no toolkit. The page needs neither.

const (
	maxOutput  = 1 << 20
	maxRunTime = 2 * time.Minute
)

// interpreters has, for each language, the command that takes a program as its last argument.
var interpreters = map[string][]string{
	"python": {"python3", "-u", "-c"},
	"shell":  {"sh", "-c"},
}

// show lists the files at the top of the workspace.
func (c *chat) show(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	var state struct {
		Files  []string      `json:"files"`
		Loss   binding.Token `json:"loss,omitempty"` // lets a client report each loss once
		Notice string        `json:"notice,omitempty"`
	}
	// Looking at a new conversation makes no sandbox. One that has been used has a backup.
	backups, err := c.backups.List(r.Context(), key)
	if err != nil {
		return err
	}
	if len(backups) == 0 {
		return writeJSON(w, state)
	}
	lease, err := c.acquire(r.Context(), key, lifecycle.Passive())
	if err != nil {
		return err
	}
	defer lease.Release()
	if loss, lost := lease.LastLoss(); lost {
		savedAt := lease.RestoredAt().Format("15:04:05 MST, 2 Jan 2006")
		state.Loss = loss.Token
		state.Notice = "This workspace was lost and has been replaced. Its files are as they were at " + savedAt + "."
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
	return writeJSON(w, state)
}

// run runs a program in a process of its own, and streams its output.
func (c *chat) run(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	var program struct{ Language, Code string }
	if err := readJSON(w, r, &program); err != nil {
		return err
	}
	interpreter, known := interpreters[program.Language]
	if !known {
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
	args := append(slices.Clone(interpreter), program.Code)
	result, err := lease.Exec(ctx, providers.Command{Args: args, Stdout: out, Stderr: out})
	switch {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, errTooMuchOutput):
		fmt.Fprint(w, "\n[stopped: it ran for too long, or printed too much]")
	case err != nil:
		fmt.Fprintf(w, "\n[%s]", explain(err).message)
	default:
		fmt.Fprintf(w, "\n[exit code %d]", result.ExitCode)
	}
	if saved := c.save(ctx, lease, ""); !saved {
		fmt.Fprint(w, "\n[the files could not be backed up]")
	}
	return nil
}

var errTooMuchOutput = errors.New("too much output")

// liveOutput sends each write to the client at once, and fails after maxOutput.
type liveOutput struct {
	w    http.ResponseWriter
	sent int
}

func (o *liveOutput) Write(p []byte) (int, error) {
	o.sent += len(p)
	if o.sent > maxOutput {
		return 0, errTooMuchOutput
	}
	n, err := o.w.Write(p)
	return n, errors.Join(err, http.NewResponseController(o.w).Flush())
}
