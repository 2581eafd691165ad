package docker

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/moby/moby/api/types/container"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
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
	if err := s.tellWatch(ctx, beginFilling); err != nil {
		return err
	}
	filling := fill()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*startPatience)
	defer cancel()
	return cmp.Or(filling, s.tellWatch(ctx, endFilling))
}

func (s *sandbox) tellWatch(ctx context.Context, line string) (err error) {
	defer providerkit.Describe(ctx, &err, "docker: overfill", s.id)
	p, err := s.start(ctx, task{Program: shell.Run("sh", line), user: "0:0", dir: "/"})
	if err != nil {
		return err
	}
	code, output, err := p.finish(ctx, nil)
	if err == nil && code != 0 {
		return fmt.Errorf("exit code %d: %q", code, output)
	}
	return err
}

func diskLimit(c *container.InspectResponse) int64 {
	limit, _ := strconv.ParseInt(c.Config.Labels[diskLabel], 10, 64) // with no label there is none
	return limit
}
