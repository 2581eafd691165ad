package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

const workdir = "/workspace"

type sandbox struct {
	provider *Provider
	id       string
	user     owner
	env      map[string]string // the spec's
	// systemPath is the image's PATH without the folders of the workspace.
	systemPath string
	// mayBeOpen is false once the container is known not to be on the shared network, which it never joins later.
	mayBeOpen atomic.Bool
}

func newSandbox(p *Provider, c container.InspectResponse) (*sandbox, error) {
	user, err := parseOwner(c.Config.Labels[userLabel])
	s := &sandbox{provider: p, id: c.ID, user: user}
	s.mayBeOpen.Store(isOpen(c))
	for _, variable := range c.Config.Env {
		if encoded, ok := strings.CutPrefix(variable, specVariable+"="); ok {
			err = cmp.Or(err, json.Unmarshal([]byte(encoded), &s.env))
		}
		if folders, ok := strings.CutPrefix(variable, "PATH="); ok {
			s.systemPath = strings.Join(slices.DeleteFunc(strings.Split(folders, ":"), func(folder string) bool {
				_, inside := providerkit.Below(workdir, folder)
				return inside || !path.IsAbs(folder)
			}), ":")
		}
	}
	if err != nil {
		return nil, providerkit.Refuse(providers.ErrMismatch, "the container's %s or %s is not as this provider writes it", userLabel, specVariable)
	}
	return s, nil
}

func (s *sandbox) ID() string      { return s.id }
func (s *sandbox) Workdir() string { return workdir }

func (s *sandbox) As(target any) bool {
	return providerkit.As[providers.PortDialer](target, s) || providerkit.As[providers.NetworkCloser](target, s)
}

func (s *sandbox) KeepAlive(ctx context.Context) (err error) {
	defer providerkit.Describe(ctx, &err, "docker: keep alive", s.id)
	err = s.provider.renewTimer(ctx, s.id)
	if errdefs.IsConflict(err) {
		return providerkit.Refuse(providers.ErrNotRunning, "the container is stopped")
	}
	return s.provider.classifyOn(ctx, s.id, err)
}

var errProcessLimit = errors.New("the sandbox is at its process limit")

// explain returns the reason why a program did not start or finish, if the container's state gives one, and
// otherwise cause. Its error does not have NoEffect set.
func (s *sandbox) explain(ctx context.Context, cause error) error {
	c, err := s.provider.inspect(ctx, s.id)
	switch {
	case err != nil:
		return hosted.Unsure(err)
	case !c.State.Running && c.State.ExitCode == 127:
		return &providers.Error{Kind: providers.ErrInvalid, Err: fmt.Errorf("the image %.200q lacks /bin/sh or sleep", c.Config.Image)}
	case !c.State.Running && c.State.OOMKilled && c.State.ExitCode == 137: // the flag stays set after a kill that it survived
		return &providers.Error{Kind: providers.ErrNotRunning, Err: errors.New("the container has stopped, and had run out of memory")}
	case c.State.Status != container.StateRunning:
		return &providers.Error{Kind: providers.ErrNotRunning, Err: fmt.Errorf("the container is %s", c.State.Status)}
	case s.atProcessLimit(ctx, c):
		return &providers.Error{Kind: providers.ErrCapacity, Err: fmt.Errorf("%w of %d", errProcessLimit, *c.HostConfig.PidsLimit)}
	}
	return hosted.Unsure(cause)
}

// atProcessLimit reports whether there is too little room for the runtime's threads and a launcher.
func (s *sandbox) atProcessLimit(ctx context.Context, c container.InspectResponse) bool {
	const room = 12
	limit := c.HostConfig.PidsLimit
	if limit == nil || *limit <= 0 {
		return false
	}
	reply, err := s.provider.client.ContainerStats(ctx, s.id, client.ContainerStatsOptions{})
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	var stats container.StatsResponse
	return json.NewDecoder(reply.Body).Decode(&stats) == nil && int64(stats.PidsStats.Current)+room >= *limit
}
