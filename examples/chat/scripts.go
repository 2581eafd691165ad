package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// These two routes are for scripts, and use a lease with no toolkit. The page needs neither.

const maxOutput, maxRunTime = 1 << 20, 2 * time.Minute

// show lists the files at the top of the workspace.
func (c *chat) show(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	var state struct {
		Files  []string      `json:"files"`
		Loss   binding.Token `json:"loss,omitempty"` // lets a client tell each loss once
		Notice string        `json:"notice,omitempty"`
	}
	// Looking at a new conversation makes no sandbox. One that has been used has a backup.
	if used, err := c.backups.List(r.Context(), key); err != nil {
		return err
	} else if len(used) == 0 {
		return writeJSON(w, state)
	}
	lease, err := c.acquire(r.Context(), key, lifecycle.Passive())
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
	return writeJSON(w, state)
}

// run runs a program in a process of its own, and streams its output.
func (c *chat) run(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	var program struct{ Language, Code string }
	if err := readJSON(w, r, &program); err != nil {
		return err
	}
	interpreter := map[string][]string{"python": {"python3", "-u", "-c"}, "shell": {"sh", "-c"}}[program.Language]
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
	switch result, err := lease.Exec(ctx, providers.Command{Args: append(interpreter, program.Code), Stdout: out, Stderr: out}); {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, errTooMuchOutput):
		fmt.Fprint(w, "\n[stopped: it ran for too long, or printed too much]")
	case err != nil:
		fmt.Fprintf(w, "\n[%s]", explain(err).message)
	default:
		fmt.Fprintf(w, "\n[exit code %d]", result.ExitCode)
	}
	if !c.save(ctx, lease, "") {
		fmt.Fprint(w, "\n[the files could not be backed up]")
	}
	return nil
}

var errTooMuchOutput = errors.New("too much output")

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
