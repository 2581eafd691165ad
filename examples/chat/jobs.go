package main

import (
	"context"
	"errors"
	"log"
	"slices"
	"time"

	"github.com/sandbind/sandbind"
)

// enqueue adds a job, which goes on if the page is closed.
func (c *chat) enqueue(ctx context.Context, key sandbind.Key, j job) error {
	if err := c.history.addJob(ctx, key, j); err != nil {
		return err
	}
	c.work(key)
	return nil
}

// work runs a conversation's jobs in the background, unless some server is doing so already.
func (c *chat) work(key sandbind.Key) {
	c.workers.Go(func() {
		for c.accepting.Err() == nil {
			didRun, err := c.runNextJob(context.Background(), key)
			if err != nil && !errors.Is(err, errDeleted) {
				log.Printf("running a job: %v", err)
			}
			if err != nil || !didRun {
				return
			}
		}
	})
}

func (c *chat) runNextJob(ctx context.Context, key sandbind.Key) (didRun bool, _ error) {
	jobs, err := c.history.jobs(ctx, key)
	if err != nil || len(jobs) == 0 || !jobs[0].isFree() {
		return false, err
	}
	j := jobs[0]
	if isTaken, err := c.history.holdJob(ctx, j); !isTaken {
		return false, err
	}
	stopRenewing := every(5*time.Second, func() { _ = c.history.renewJob(ctx, j) }) // The hold outlasts one failure.
	defer stopRenewing()

	var shownErr error
	if err := c.runJob(ctx, key, j); err != nil {
		shownErr = c.history.save(ctx, key, new(explain(err).entry()))
	}
	return true, errors.Join(shownErr, c.history.removeJob(ctx, j))
}

func (c *chat) runJob(ctx context.Context, key sandbind.Key, j job) error {
	entries, err := c.history.entries(ctx, key, 0)
	if err != nil {
		return err
	}
	isSent := slices.ContainsFunc(
		entries,
		func(e entry) bool { return e.Kind == kindUser && e.Message == j.Message.Message },
	)
	switch {
	case j.Action == actionUndo:
		return c.undoEdit(ctx, key)
	case j.Action == actionSend && !isSent:
		return c.send(ctx, key, j, entries)
	case j.hasLapsed:
		return problem{text: "The server stopped while it was answering.", retry: true}
	case j.Action == actionRecover:
		if err := c.sandboxes.Recover(ctx, key, ""); err != nil {
			return err
		}
	}
	return c.retry(ctx, key, entries)
}

func (c *chat) send(ctx context.Context, key sandbind.Key, j job, entries []entry) error {
	var err error
	if j.Edits != 0 {
		err = c.rewind(ctx, key, entries, j.Edits)
	} else {
		err = c.history.forgetUndo(ctx, key)
	}
	if err != nil { // The message is in no other place, so the problem quotes it.
		return problem{text: explain(err).text + " This was not sent:\n\n" + j.Message.Text}
	}
	if err := c.history.save(ctx, key, &j.Message); err != nil {
		return err
	}
	if err := c.history.rename(ctx, key); err != nil {
		return err
	}
	return c.answer(ctx, key, j.Message)
}

// retry takes up the latest message, in place of its problem and of any words that were cut off. Code that the user
// typed and then stopped runs afresh. A model is told of its stopped call instead, and decides for itself.
func (c *chat) retry(ctx context.Context, key sandbind.Key, entries []entry) error {
	last := lastMessageIn(entries)
	hasFailed := slices.ContainsFunc(entries[last+1:], func(e entry) bool { return e.Remedy != "" })
	if last < 0 || !hasFailed { // Another tab has done it.
		return nil
	}
	for _, e := range entries[last:] {
		isCutOff := e.Kind == kindAssistant && e.Unfinished
		runsAfresh := e.Typed && e.Stopped
		if e.Kind == kindProblem || isCutOff || runsAfresh {
			if err := c.history.removeEntry(ctx, key, e.ID); err != nil {
				return err
			}
		}
	}
	return c.answer(ctx, key, entries[last])
}
