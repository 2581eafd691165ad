package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/internal/wait"
)

// watch says whether a command is repeated, and how often.
type watch struct {
	isOn  bool
	every time.Duration
}

func watchFlags(cmd *cobra.Command, every time.Duration) *watch {
	var w watch
	cmd.Flags().BoolVar(&w.isOn, "watch", false, "repeat until interrupted")
	cmd.Flags().DurationVar(&w.every, "every", every, "the pause between the passes of --watch")
	return &w
}

// run makes one pass. With --watch it goes on until ctx ends, and only reports a pass that fails.
func (w *watch) run(ctx context.Context, a *app, pass func() error) error {
	if w.every < 100*time.Millisecond {
		return usageError("--every must be at least 100ms")
	}
	for {
		err := pass()
		if !w.isOn {
			return err
		}
		if err != nil && ctx.Err() == nil {
			a.warnf("%s", printableLines(err.Error()))
		}
		if err := wait.Sleep(ctx, w.every); err != nil {
			return err
		}
	}
}
