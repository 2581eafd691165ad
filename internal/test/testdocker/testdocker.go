// Package testdocker lets this module's tests use the machine's Docker engine, and touch only what they make.
package testdocker

import (
	"context"
	"errors"
	"fmt"
	"os"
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

// Engine is a client that never pulls, and removes its containers and networks when the test ends.
type Engine struct {
	client.APIClient
	// Network is a name for the shared network that no other test uses.
	Network string
	t       testing.TB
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

// ContainerCreate also arranges for the container's removal.
func (e *Engine) ContainerCreate(ctx context.Context, options client.ContainerCreateOptions) (client.ContainerCreateResult, error) {
	e.RemoveAtEnd(options.Name)
	return e.APIClient.ContainerCreate(ctx, options)
}

// RemoveAtEnd removes a container that the test has made, if it is still there when the test ends.
func (e *Engine) RemoveAtEnd(name string) {
	e.t.Cleanup(func() {
		if _, err := e.ContainerRemove(context.Background(), name, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true}); !errdefs.IsNotFound(err) {
			testkit.OK(e.t, err)
		}
	})
}

// ImagePull fails, so that no test reaches a registry.
func (*Engine) ImagePull(context.Context, string, client.ImagePullOptions) (client.ImagePullResponse, error) {
	return nil, errors.New("pull access denied: tests do not pull")
}

// Networks returns the IDs of the networks whose names start with e.Network.
func (e *Engine) Networks() (ids []string) {
	for _, n := range testkit.Must(e.NetworkList(context.Background(), client.NetworkListOptions{Filters: client.Filters{}.Add("name", e.Network)}))(e.t).Items {
		ids = append(ids, n.ID)
	}
	return ids
}

func (e *Engine) removeNetworks() {
	for _, id := range e.Networks() {
		testkit.Must(e.NetworkRemove(context.Background(), id, client.NetworkRemoveOptions{}))(e.t)
	}
}
