package tree

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sandbind/sandbind/internal/guest/place"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/wait"
)

// Pauser is a [SandboxFolder] whose writers may be paused, if the tools have started them. So it can be read as it was
// at one instant.
type Pauser interface {
	// Watch makes each later read look for writes since the folder was listed.
	Watch()
	// WasWritten reports whether those reads have seen any to what a copier covers.
	WasWritten(ctx context.Context, c Copier) bool
	// Pause stops the writers for so long at most. It returns nil if there are none that it can stop.
	Pause(ctx context.Context, limit time.Duration) (resume func())
}

const resumeTimeout = 30 * time.Second

func (f *shellFolder) Watch() { f.isWatched = true }

func (f *shellFolder) WasWritten(ctx context.Context, c Copier) bool {
	if f.wasWritten.Load() || !f.mayBeWritten.Load() {
		return f.wasWritten.Load()
	}
	// The write may have been to what is excluded.
	since := f.listedAt.UnixNano()
	now := c.NewPlan()
	err := ScanFolder(ctx, f.Folder(), now)
	return err == nil && slices.ContainsFunc(now.Items, func(it Item) bool { return it.Stamp.ChangedAt > since })
}

func (f *shellFolder) Pause(ctx context.Context, limit time.Duration) (resume func()) {
	name := random.Hex(8)
	err := f.pauseFor(ctx, name, limit)
	if exit, ok := errors.AsType[*exitError](err); ok && exit.code == exitNoGuest {
		return nil
	}
	// After any other error they may have been paused.
	return func() {
		ctx, cancel := wait.CleanupContext(ctx, resumeTimeout)
		defer cancel()
		_ = f.pauseFor(ctx, name, 0) // If this fails, they go on at the limit.
	}
}

func (f *shellFolder) pauseFor(ctx context.Context, name string, limit time.Duration) error {
	seconds := strconv.Itoa(int(limit.Seconds()))
	return f.run(ctx, nil, nil, f.withGuest("pause", name, seconds, f.Sandbox.Workdir())...)
}

// withGuest returns the arguments of an operation that looks for the guest.
func (f *shellFolder) withGuest(args ...string) []string {
	return append(args, place.Folders(f.Sandbox)...)
}

// watchedSince is the time of the last listing as find takes it, or "" if the folder is not watched.
func (f *shellFolder) watchedSince() string {
	if !f.isWatched || f.listedAt.IsZero() {
		return ""
	}
	return fmt.Sprintf("@%d.%09d", f.listedAt.Unix(), f.listedAt.Nanosecond())
}
