package docker

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/moby/moby/api/types/container"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/internal/wait"
	inside "github.com/sandbind/sandbind/providers/internal/container"
)

// disk.sh looks for these files, which only root can make.
const (
	beginFilling = `true >/.sandbind-filling`
	endFilling   = `true >/.sandbind-filled && PATH=/usr/bin:/bin rm /.sandbind-filling`
)

// DiskLimit implements [providers.DiskLimiter].
func (s *sandbox) DiskLimit() int64 { return s.diskLimit }

// Overfill implements [providers.DiskLimiter].
func (s *sandbox) Overfill(ctx context.Context, fill func() error) error {
	if err := s.signalDiskWatch(ctx, beginFilling); err != nil {
		return err
	}
	fillErr := fill()
	ctx, cancel := wait.CleanupContext(ctx, 2*time.Minute)
	defer cancel()
	signalErr := s.signalDiskWatch(ctx, endFilling)
	return cmp.Or(fillErr, signalErr)
}

// signalDiskWatch runs beginFilling or endFilling as root.
func (s *sandbox) signalDiskWatch(ctx context.Context, line string) (err error) {
	defer providerkit.Describe(ctx, &err, "docker: overfill", s.id)
	code, output, err := s.RunTask(ctx, inside.Task{Program: shell.Run("sh", line), User: "0:0", Dir: "/"})
	if err == nil && code != 0 {
		return fmt.Errorf("exit code %d: %q", code, output)
	}
	return err
}

func diskLimit(c *container.InspectResponse) int64 {
	limit, _ := strconv.ParseInt(c.Config.Labels[diskLabel], 10, 64) // with no label there is none
	return limit
}
