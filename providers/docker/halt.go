package docker

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/providers"
	inside "github.com/sandbind/sandbind/providers/internal/container"
)

// The engine keeps the main process's exit code until the next start, so that is how any replica learns of a halt.
const (
	exitDiskFull   = 28
	exitNoPrograms = 127
	exitKilled     = 128 + 9
	exitTerminated = 128 + 15
	// These come from SIGUSR1 and SIGUSR2, which the main process does not catch.
	exitProcessLimit = 128 + 10
	exitUnkillable   = 128 + 12
)

// haltSignals record in the exit code why the host stopped a container.
var haltSignals = map[inside.HaltReason]string{inside.AtProcessLimit: "SIGUSR1", inside.Unkillable: "SIGUSR2"}

// haltOf returns why a container has stopped, unless that was at its idle timer or on request.
func haltOf(c *container.InspectResponse) *providers.Halt {
	labels := c.Config.Labels
	if c.State.Status == container.StateCreated && labels[remadeLabel] == remadeBare {
		const cause = "its container and its second volume were removed, " +
			"so it has lost its environment's variables and network"
		return newHalt(cause, c.Created)
	}
	if c.State.Status != container.StateExited {
		return nil
	}
	switch code := c.State.ExitCode; {
	case code == exitDiskFull:
		cause := "it went over its disk limit of " + formatSize(diskLimit(c))
		return newHalt(cause+", and will be again unless files are deleted", c.State.FinishedAt)
	case code == exitProcessLimit:
		return newHalt(string(inside.AtProcessLimit), c.State.FinishedAt)
	case code == exitUnkillable:
		return newHalt(string(inside.Unkillable), c.State.FinishedAt)
	case c.State.OOMKilled && labels[gVisorLabel] != "":
		// Only under gVisor does the flag prove the cause. Other runtimes keep it after a kill that they survive.
		return newHalt("it went over its memory limit of "+formatSize(c.HostConfig.Memory), c.State.FinishedAt)
	case !slices.Contains([]int{0, exitNoPrograms, exitKilled, exitTerminated}, code):
		return newHalt(fmt.Sprint("the engine or its runtime ended it, with exit code ", code), c.State.FinishedAt)
	}
	return nil
}

func newHalt(cause, at string) *providers.Halt {
	parsed, _ := time.Parse(time.RFC3339Nano, at) // a halt is worth reporting even with no time
	return &providers.Halt{Cause: cause, At: parsed}
}

func formatSize(bytes int64) string {
	if bytes >= 1<<30 {
		return fmt.Sprintf("%.4g GiB", float64(bytes)/(1<<30))
	}
	return fmt.Sprintf("%.4g MiB", float64(bytes)/(1<<20))
}

// Halt stops the container in a way that shows why.
func (s *sandbox) Halt(ctx context.Context, reason inside.HaltReason) (*providers.Halt, error) {
	p := s.provider
	_, err := p.client.ContainerKill(ctx, s.containerID, client.ContainerKillOptions{Signal: haltSignals[reason]})
	if err == nil {
		if c := p.awaitStop(ctx, s.containerID, 10*time.Second); c != nil {
			return newHalt(string(reason), c.State.FinishedAt), nil
		}
	}
	if err := p.stop(ctx, s.containerID); err != nil {
		return nil, err
	}
	return &providers.Halt{Cause: string(reason), At: time.Now()}, nil
}
