// Package docker runs each sandbox as a container on Docker or Podman, from API version 1.41 up. With no options
// it is meant for untrusted code: commands run as an ordinary user with no capabilities, within limits on CPU,
// memory, processes and disk, and cannot reach another sandbox. They share the host's kernel, unless [Options.Runtime]
// names a runtime such as gVisor. They have no network, unless [Options.Network] names one. With
// [providers.Network.Open] they can reach the host, and all that it can.
//
// The workspace is /workspace, on a volume that outlasts the container, as does /var/tmp. Suspend stops the
// container, so files last and processes do not. An image needs /bin/sh, grep, sed and the core utilities, and for
// DialPort also bash.
//
// # Commands and ports
//
// If your process dies while it feeds a command's stdin, the command sees that input end. Write is safe from this. A
// stream that nobody reads holds up a stop or a delete of its container for about 20 s, so leases close theirs first. A
// background process whose output is not redirected keeps three helper processes alive. A cancelled Exec waits up to
// 15 s for its processes to end, and their killing then goes on in the background.
//
// No port is published. [providers.PortDialer] connects to the sandbox's loopback through the engine, so it works with
// no network and on a remote engine. Each connection costs as much as a command, and three processes while it lasts.
// Once three quarters of [Options.Processes] are in use it fails with [providers.ErrCapacity], which by default is
// after about 90 connections to a threaded server. A connection that is cut ends in an error, and not in io.EOF.
package docker

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/providers"
)

// DefaultImage is for a spec with no Template, unless [Config.Image] is set.
const DefaultImage = "python:3.13-slim"

// Config sets up a [Provider]. The zero Config works.
type Config struct {
	// Host is the engine's address, such as "unix:///var/run/docker.sock" or "tcp://10.0.0.5:2376". The default is
	// DOCKER_HOST, or else the system's socket. DOCKER_CERT_PATH, DOCKER_TLS_VERIFY and DOCKER_API_VERSION apply.
	Host string
	// Client is used in place of Host and those variables. It stays the caller's to close.
	Client client.APIClient
	// Image is for a spec with no Template.
	Image string
	// SharedNetwork names the network that open sandboxes join, on which they cannot reach each other.
	// It is made when it is first needed, and never removed. The default is "sandbind".
	SharedNetwork string
}

// Provider is a [providers.Provider] on one Docker engine. Make one with [New].
type Provider struct {
	client        client.APIClient
	image         string
	sharedNetwork string
	// firstEngine is the first engine that answered.
	firstEngine atomic.Pointer[engine]
	// makingNetwork is a lock. It is a channel so that a wait for it can be cancelled.
	makingNetwork chan struct{}
}

var _ providers.Provider = (*Provider)(nil)

var networkName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)

// New returns a provider. It does not contact the engine.
func New(cfg Config) (*Provider, error) {
	p := &Provider{
		client:        cfg.Client,
		image:         cmp.Or(cfg.Image, DefaultImage),
		sharedNetwork: cmp.Or(cfg.SharedNetwork, "sandbind"),
		makingNetwork: make(chan struct{}, 1),
	}
	var err error
	switch {
	case !networkName.MatchString(p.sharedNetwork):
		err = fmt.Errorf("Config.SharedNetwork does not match %s", networkName)
	case cfg.Client != nil && cfg.Host != "":
		err = errors.New("both Config.Client and Config.Host are set")
	case cfg.Client == nil:
		p.client, err = newClient(cmp.Or(cfg.Host, os.Getenv(client.EnvOverrideHost)))
	}
	if err != nil {
		return nil, fmt.Errorf("docker: %w", err)
	}
	return p, nil
}

// newClient refuses settings that only the docker command understands, since the client would silently use another
// engine.
func newClient(host string) (*client.Client, error) {
	dockerContext := os.Getenv("DOCKER_CONTEXT")
	switch {
	case host == "" && dockerContext != "" && dockerContext != "default":
		return nil, errors.New(
			"DOCKER_CONTEXT is not supported: set DOCKER_HOST to the address that 'docker context ls' shows",
		)
	case host == "":
		host = client.DefaultDockerHost
	case !isSupportedHost(host):
		return nil, errors.New(
			"the engine's address must start with unix://, tcp:// or npipe://, and name no user: " +
				"for ssh, forward the socket or set Config.Client",
		)
	}
	return client.New(client.WithTLSClientConfigFromEnv(), client.WithHost(host), client.WithAPIVersionFromEnv())
}

func isSupportedHost(host string) bool {
	scheme, _, _ := strings.Cut(host, "://")
	if scheme == "tcp" {
		return !strings.Contains(host, "@")
	}
	return scheme == "unix" || scheme == "npipe"
}
