package docker

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

//go:embed timer.sh
var timerSource string

var timerScript = shell.Script(timerSource)

// Create implements [providers.Provider]. Spec.Template is the image, which is pulled if it is missing, with no
// credentials. It refuses an allow list. A zero IdleTimeout is an hour. Connect is what first starts the container.
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (_ providers.Info, err error) {
	defer providerkit.Describe(ctx, &err, "docker: create", "")
	request, err := p.plan(ctx, spec)
	if err != nil {
		return providers.Info{}, hosted.Harmless(err)
	}
	created, err := p.client.ContainerCreate(ctx, request)
	if errdefs.IsNotFound(err) && mentions(err, "no such image") {
		if err := p.pull(ctx, request.Config.Image); err != nil {
			return providers.Info{}, hosted.Harmless(err)
		}
		created, err = p.client.ContainerCreate(ctx, request)
	}
	switch {
	case mentions(err, "storage-opt"):
		return providers.Info{}, invalid("the engine cannot limit disk space: %.300s", err.Error())
	case err != nil:
		return providers.Info{}, classify(ctx, err)
	case !containerID.MatchString(created.ID):
		return providers.Info{}, hosted.Unsure(hosted.Mismatch(created.ID))
	}
	return describe(created.ID, container.StateCreated, request.Config.Labels), nil
}

// Check tells, without making anything, whether the engine can honour a spec, and whether it has the image or
// would have to pull it. It does not look at mounts.
func (p *Provider) Check(ctx context.Context, spec providers.Spec) (hasImage bool, err error) {
	defer providerkit.Describe(ctx, &err, "docker: check", "")
	options, err := p.accept(ctx, spec)
	if err == nil && hasNetwork(spec, options) {
		_, err = p.checkNetwork(ctx, cmp.Or(options.Network, p.sharedNetwork), options.Network == "")
	}
	if err != nil {
		return false, hosted.Harmless(err)
	}
	if _, err = p.client.ImageInspect(ctx, cmp.Or(spec.Template, p.image)); errdefs.IsNotFound(err) {
		return false, nil
	}
	return err == nil, hosted.Harmless(classify(ctx, err))
}

// accept returns a spec's complete options, if it is valid and the engine can enforce it.
func (p *Provider) accept(ctx context.Context, spec providers.Spec) (Options, error) {
	options, err := hosted.Options[Options](spec)
	if err == nil {
		options, err = options.complete()
	}
	switch err := cmp.Or(providerkit.Live(ctx), spec.Validate(), err); {
	case err != nil:
		return options, err
	case len(spec.Network.Allow) > 0:
		return options, invalid("the network can be open or blocked, but not filtered: see Options.Network")
	case len(encodeEnv(spec.Env)) > providers.MaxCommandSize:
		return options, invalid("Env is over %d bytes long as JSON", providers.MaxCommandSize)
	}
	engine, err := p.sameEngine(ctx)
	if err != nil {
		return options, err
	}
	return options, options.enforcedBy(engine)
}

func encodeEnv(env map[string]string) string {
	encoded, _ := json.Marshal(env) // a map of strings always encodes
	return specVariable + "=" + string(encoded)
}

// plan returns the request that makes a spec's container.
func (p *Provider) plan(ctx context.Context, spec providers.Spec) (request client.ContainerCreateOptions, _ error) {
	options, err := p.accept(ctx, spec)
	if err != nil {
		return request, err
	}
	idleSeconds := int64(math.Ceil(cmp.Or(spec.IdleTimeout, time.Hour).Seconds()))
	request = client.ContainerCreateOptions{
		// The name makes a second request for one try fail.
		Name: "sandbind-" + cmp.Or(spec.Token, random.Hex(16)),
		Config: &container.Config{
			Image: cmp.Or(spec.Template, p.image), Labels: specLabels(spec), Env: []string{encodeEnv(spec.Env)},
			Entrypoint: []string{"/bin/sh", "-c", timerScript, "sandbind-timer"}, Cmd: []string{strconv.FormatInt(idleSeconds, 10)},
			User: owner{timerUID, timerUID}.String(), WorkingDir: "/", StopSignal: "SIGTERM",
			Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
		},
		HostConfig: options.hostConfig(),
	}
	request.Config.Labels[userLabel] = options.User
	if !hasNetwork(spec, options) {
		request.HostConfig.NetworkMode = network.NetworkNone
		return request, nil
	}
	return request, p.joinNetwork(ctx, &request, options.Network)
}

func (p *Provider) pull(ctx context.Context, image string) error {
	progress, err := p.client.ImagePull(ctx, image, client.ImagePullOptions{})
	if err == nil {
		defer progress.Close()
		err = progress.Wait(ctx)
	}
	if err == nil {
		return nil
	}
	failure := providerkit.AsError(classify(ctx, err))
	failure.Err = fmt.Errorf("the engine lacks the image %.200q, and pulling it failed: %w", image, failure.Err)
	switch {
	case mentions(err, "toomanyrequests"):
		failure.Kind = providers.ErrCapacity
	case mentions(err, "pull access denied", "manifest unknown", "no matching manifest", "not found", "no basic auth credentials", "unauthorized"):
		failure.Kind = providers.ErrInvalid
	}
	return &failure
}
