package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	inside "github.com/sandbind/sandbind/providers/internal/container"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

const (
	workdir  = inside.Workdir
	stateDir = inside.StateDir
)

type sandbox struct {
	inside.Sandbox
	provider        *Provider
	id, containerID string
	diskLimit       int64 // zero if there is none
	ownLoopback     bool
	// mayBeOpen is false once the container is known not to be on the shared network, which it never joins later.
	mayBeOpen atomic.Bool
	boot      atomic.Pointer[providers.Boot]
}

var errNotOurs = providerkit.Refuse(
	providers.ErrMismatch,
	"the container's %s or %s is not as this provider writes it",
	userLabel,
	specVariable,
)

func userOf(c *container.InspectResponse) (owner, error) {
	user, err := parseOwner(c.Config.Labels[userLabel])
	if err != nil {
		return user, errNotOurs
	}
	return user, nil
}

// newSandbox returns a handle on a container that has been started. halt is what it was woken from, or nil.
func newSandbox(p *Provider, id string, c *container.InspectResponse, halt *providers.Halt) (providers.Sandbox, error) {
	user, err := userOf(c)
	if err != nil {
		return nil, err
	}
	s := &sandbox{provider: p, id: id, containerID: c.ID, diskLimit: diskLimit(c)}
	s.Sandbox = inside.Sandbox{Runtime: s, Kind: "docker", User: user.String()}
	s.ownLoopback = !c.HostConfig.NetworkMode.IsHost() && !c.HostConfig.NetworkMode.IsContainer()
	s.mayBeOpen.Store(isOpen(c))
	s.boot.Store(&providers.Boot{System: systemOf(c), Halt: halt})
	for _, variable := range c.Config.Env {
		if encoded, ok := strings.CutPrefix(variable, specVariable+"="); ok {
			if err := json.Unmarshal([]byte(encoded), &s.Env); err != nil {
				return nil, errNotOurs
			}
		}
		if searchPath, ok := strings.CutPrefix(variable, "PATH="); ok {
			s.SystemPath = withoutWorkspace(searchPath)
		}
	}
	return s, nil
}

// withoutWorkspace drops from a PATH the folders that are relative, or in the workspace.
func withoutWorkspace(searchPath string) string {
	folders := slices.DeleteFunc(strings.Split(searchPath, ":"), func(folder string) bool {
		_, inWorkspace := providerkit.Below(workdir, folder)
		return inWorkspace || !path.IsAbs(folder)
	})
	return strings.Join(folders, ":")
}

// systemOf names the files outside a container's volumes.
func systemOf(c *container.InspectResponse) string {
	if c.Config.Labels[gVisorLabel] != "" {
		return c.ID + " " + c.State.StartedAt
	}
	return c.ID
}

func (s *sandbox) ID() string           { return s.id }
func (s *sandbox) Workdir() string      { return workdir }
func (s *sandbox) OwnLoopback() bool    { return s.ownLoopback }
func (s *sandbox) Boot() providers.Boot { return *s.boot.Load() }

func (s *sandbox) As(target any) bool {
	if s.diskLimit > 0 && providerkit.As[providers.DiskLimiter](target, s) {
		return true
	}
	return providerkit.As[providers.PortDialer](target, s) ||
		providerkit.As[providers.Duplex](target, s) ||
		providerkit.As[providers.NetworkCloser](target, s) ||
		providerkit.As[providers.Booted](target, s)
}

func (s *sandbox) KeepAlive(ctx context.Context) (err error) {
	defer providerkit.Describe(ctx, &err, "docker: keep alive", s.id)
	err = s.provider.renewTimer(ctx, s.containerID)
	if isNotRunning(err) {
		return providerkit.Refuse(providers.ErrNotRunning, "the container is stopped")
	}
	return s.explainNotFound(ctx, s.provider.classifyOn(ctx, s.containerID, err))
}

// explainNotFound turns a container's ErrNotFound into ErrNotRunning, unless the workspace is gone too.
// It returns any other error unchanged.
func (s *sandbox) explainNotFound(ctx context.Context, err error) error {
	if !errors.Is(err, providers.ErrNotFound) {
		return err
	}
	found, findErr := s.provider.find(ctx, s.id)
	if findErr != nil || found.lost != "" {
		return cmp.Or(findErr, err)
	}
	return errContainerRemoved
}

func (s *sandbox) Explain(ctx context.Context, cause error) error {
	c, err := s.provider.inspect(ctx, s.containerID)
	if err != nil {
		return hosted.MarkUncertain(s.explainNotFound(ctx, err))
	}
	switch halt := haltOf(c); {
	case halt != nil:
		return &providers.Error{Kind: providers.ErrNotRunning, Err: halt}
	case !c.State.Running && c.State.ExitCode == exitNoPrograms:
		detail := fmt.Errorf("the image %.200q lacks /bin/sh, grep, sed or the core utilities", c.Config.Image)
		return &providers.Error{Kind: providers.ErrInvalid, Err: detail}
	case !c.State.Running && c.State.OOMKilled && c.State.ExitCode == exitKilled:
		// The exit code is checked too, since the flag stays set after a kill that the container survived.
		detail := errors.New("the container has stopped, and had run out of memory")
		return &providers.Error{Kind: providers.ErrNotRunning, Err: detail}
	case c.State.Status != container.StateRunning:
		return &providers.Error{Kind: providers.ErrNotRunning, Err: fmt.Errorf("the container is %s", c.State.Status)}
	case s.isFull(ctx, c):
		detail := fmt.Errorf("%w of %d", inside.ErrProcessLimit, processLimit(c))
		return &providers.Error{Kind: providers.ErrCapacity, Err: detail}
	}
	return hosted.MarkUncertain(cause)
}

// isFull reports whether there is too little room for the runtime's threads and a launcher.
func (s *sandbox) isFull(ctx context.Context, c *container.InspectResponse) bool {
	const (
		room          = 12
		gVisorThreads = 64 // the engine counts gVisor's own threads too
	)
	limit := processLimit(c)
	if limit <= 0 {
		return false
	}
	reply, err := s.provider.client.ContainerStats(ctx, s.containerID, client.ContainerStatsOptions{})
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	if c.Config.Labels[gVisorLabel] != "" {
		limit += gVisorThreads
	}
	var stats container.StatsResponse
	if err := json.NewDecoder(reply.Body).Decode(&stats); err != nil {
		return false
	}
	return int64(stats.PidsStats.Current)+room >= limit
}

// processLimit is not positive if there is none.
func processLimit(c *container.InspectResponse) int64 {
	if limit, err := strconv.ParseInt(c.Config.Labels[gVisorLabel], 10, 64); err == nil {
		return limit
	}
	if c.HostConfig.PidsLimit == nil {
		return 0
	}
	return *c.HostConfig.PidsLimit
}
