// Package pysave has Python in a sandbox save its variables now, where it would otherwise wait for a quiet moment.
package pysave

import (
	"context"
	"time"

	"github.com/sandbind/sandbind/providers"
)

// Within is how long after a cell its variables may still be unsaved.
const Within = 2 * time.Minute

// script asks by holding one lock, and waits for the other, which the save holds. So it needs no room on the disk.
// workspace/internal/tree/tree.sh does the same.
const script = `PATH=/usr/bin:/bin:$PATH; unset LD_LIBRARY_PATH LD_PRELOAD; ` +
	`[ ! -d .sandbind/python ] || flock -s -w 5 .sandbind/python flock -w 60 .sandbind true`

// Await returns once the last cell's variables are saved, or after a minute.
func Await(ctx context.Context, s providers.Sandbox) error {
	_, err := s.Exec(ctx, providers.Command{Shell: script})
	return err
}
