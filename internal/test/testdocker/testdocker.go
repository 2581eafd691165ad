// Package testdocker lets this module's tests use the machine's Docker engine, and touch only what they make.
package testdocker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers/docker"
)

// Image is what .ci/image makes.
const Image = "sandbind-test"

var connect = sync.OnceValues(func() (*client.Client, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	c, err := client.New(client.FromEnv)
	if err == nil {
		_, err = c.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true})
	}
	if err != nil {
		return nil, fmt.Errorf("this test needs a Docker engine: %w", err)
	}
	if _, err := c.ImageInspect(ctx, Image); err != nil {
		return nil, fmt.Errorf("this test needs the image %s, which .ci/image makes: %w", Image, err)
	}
	return c, nil
})

// Engine is a client that never pulls, and removes its containers, volumes and networks when the test ends.
type Engine struct {
	client.APIClient
	// Network is a name for the shared network that no other test uses.
	Network  string
	t        testing.TB
	removing sync.Map
}

// Need skips the test without an engine or the image. Where SANDBIND_TEST_REQUIRE_DOCKER is set, it fails.
func Need(t testing.TB) *Engine {
	t.Helper()
	c, err := connect()
	if err != nil && os.Getenv("SANDBIND_TEST_REQUIRE_DOCKER") == "" {
		t.Skip(err)
	}
	testkit.OK(t, err)
	e := &Engine{APIClient: c, Network: "sandbind-test-" + random.Hex(6), t: t}
	t.Cleanup(e.removeNetworks)
	return e
}

// Provider returns a provider on the engine, whose default image is [Image].
func (e *Engine) Provider() *docker.Provider { return e.ProviderThrough(e) }

// ProviderThrough is Provider with a client that wraps e, or leads to it.
func (e *Engine) ProviderThrough(c client.APIClient) *docker.Provider {
	return testkit.Must(docker.New(docker.Config{Client: c, Image: Image, SharedNetwork: e.Network}))(e.t)
}

// VolumeCreate also arranges for the removal of the volume, and of the container of the same name.
func (e *Engine) VolumeCreate(
	ctx context.Context,
	options client.VolumeCreateOptions,
) (client.VolumeCreateResult, error) {
	e.RemoveAtEnd(strings.TrimSuffix(options.Name, "-tmp"))
	return e.APIClient.VolumeCreate(ctx, options)
}

// ContainerCreate also arranges for the container's removal.
func (e *Engine) ContainerCreate(
	ctx context.Context,
	options client.ContainerCreateOptions,
) (client.ContainerCreateResult, error) {
	if options.Name != "" {
		e.RemoveAtEnd(options.Name)
	}
	return e.APIClient.ContainerCreate(ctx, options)
}

// RemoveAtEnd removes a container that the test has made, and a sandbox's volumes, if they are there when the
// test ends.
func (e *Engine) RemoveAtEnd(name string) {
	if _, arranged := e.removing.LoadOrStore(name, true); arranged {
		return
	}
	e.t.Cleanup(func() {
		ctx := context.Background()
		_, err := e.ContainerRemove(ctx, name, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		e.okOrAbsent(err)
		for _, volume := range []string{name + "-tmp", name} {
			_, err := e.VolumeRemove(ctx, volume, client.VolumeRemoveOptions{})
			e.okOrAbsent(err)
		}
	})
}

func (e *Engine) okOrAbsent(err error) {
	if !errdefs.IsNotFound(err) {
		testkit.OK(e.t, err)
	}
}

// IsPodman reports whether the engine is Podman.
func (e *Engine) IsPodman() bool {
	version := testkit.Must(e.ServerVersion(context.Background(), client.ServerVersionOptions{}))(e.t)
	return strings.HasPrefix(version.Components[0].Name, "Podman")
}

// IsGVisor reports whether the engine's own runtime is gVisor.
func (e *Engine) IsGVisor() bool {
	return testkit.Must(e.Info(context.Background(), client.InfoOptions{}))(e.t).Info.DefaultRuntime == "runsc"
}

// ImagePull fails, so that no test reaches a registry.
func (*Engine) ImagePull(context.Context, string, client.ImagePullOptions) (client.ImagePullResponse, error) {
	return nil, errors.New("pull access denied: tests do not pull")
}

// Networks returns the IDs of the networks whose names start with e.Network.
func (e *Engine) Networks() (ids []string) {
	options := client.NetworkListOptions{Filters: client.Filters{}.Add("name", e.Network)}
	listed := testkit.Must(e.NetworkList(context.Background(), options))(e.t)
	for _, n := range listed.Items {
		ids = append(ids, n.ID)
	}
	return ids
}

func (e *Engine) removeNetworks() {
	for _, id := range e.Networks() {
		testkit.Must(e.NetworkRemove(context.Background(), id, client.NetworkRemoveOptions{}))(e.t)
	}
}
