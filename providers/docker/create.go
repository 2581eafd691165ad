package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// Create implements [providers.Provider]. Spec.Template is the image, which is pulled if it is missing, with no
// credentials. It refuses an allow list. A zero IdleTimeout is an hour. Connect is what first starts the container.
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (_ providers.Info, err error) {
	defer providerkit.Describe(ctx, &err, "docker: create", "")
	r, engine, err := p.accept(ctx, spec)
	if err != nil {
		return providers.Info{}, hosted.MarkNoEffect(err)
	}
	id := newID()
	labels := specLabels(id, spec)
	kept := settings{Env: spec.Env, Open: spec.Network.Open && r.Network == ""}
	r.HasSettings = len(kept.Env) > 0 || kept.Open
	request, err := p.plan(ctx, engine, labels, r, kept)
	if err != nil {
		return providers.Info{}, hosted.MarkNoEffect(err)
	}

	if err := p.makeVolume(ctx, r.workspaceVolume(engine, labels)); err != nil {
		return providers.Info{}, err
	}
	if err := p.makeRest(ctx, request, labels, r, kept); err != nil {
		return providers.Info{}, p.undoCreate(ctx, id, err)
	}
	return describeContainer(id, container.StateCreated, labels), nil
}

// workspaceVolume returns the request for the volume that is the sandbox.
func (r recipe) workspaceVolume(engine engine, labels map[string]string) client.VolumeCreateOptions {
	request := client.VolumeCreateOptions{Name: labels[idLabel], Labels: maps.Clone(labels)}
	encoded, _ := json.Marshal(r) // its numbers are finite
	request.Labels[recipeLabel] = string(encoded)
	if engine.isPodman { // its archive calls make root the owner of all that they write
		user, _ := parseOwner(r.User) // the recipe is valid
		request.DriverOpts = map[string]string{"o": fmt.Sprintf("uid=%d,gid=%d", user.uid, user.gid)}
	}
	return request
}

func (p *Provider) makeVolume(ctx context.Context, request client.VolumeCreateOptions) error {
	created, err := p.client.VolumeCreate(ctx, request)
	if err == nil && created.Volume.Name != request.Name {
		return hosted.MarkUncertain(hosted.Mismatch(created.Volume.Name))
	}
	return classify(ctx, err)
}

// makeRest makes all of a sandbox but the workspace's volume.
func (p *Provider) makeRest(
	ctx context.Context,
	request client.ContainerCreateOptions,
	labels map[string]string,
	r recipe,
	kept settings,
) error {
	state := client.VolumeCreateOptions{Name: stateVolume(request.Name), Labels: labels}
	if err := p.makeVolume(ctx, state); err != nil {
		return err
	}
	containerID, err := p.makeContainer(ctx, request)
	if err != nil || !r.HasSettings {
		return err
	}
	return p.writeSettings(ctx, containerID, kept)
}

// undoCreate removes what a create had made before it was refused. After any other failure a request may yet land,
// so all is left for List to find.
func (p *Provider) undoCreate(ctx context.Context, id string, cause error) error {
	if !providers.NoEffect(cause) {
		return cause
	}
	ctx, cancel := wait.CleanupContext(ctx, hosted.CleanupTimeout)
	defer cancel()
	if p.remove(ctx, id) != nil {
		return hosted.MarkUncertain(cause)
	}
	return cause
}

var errNameTaken = providerkit.Refuse(providers.ErrUnavailable, "another container has that name")

// makeContainer pulls the image if that is missing, and returns the container's ID.
func (p *Provider) makeContainer(ctx context.Context, request client.ContainerCreateOptions) (string, error) {
	created, err := p.client.ContainerCreate(ctx, request)
	if errdefs.IsNotFound(err) && mentions(err, "no such image", "image not known") {
		if err := p.pull(ctx, request.Config.Image); err != nil {
			return "", hosted.MarkNoEffect(err)
		}
		created, err = p.client.ContainerCreate(ctx, request)
	}
	switch {
	case mentions(err, "is already in use"):
		return "", errNameTaken
	case err != nil:
		return "", classify(ctx, err)
	case !containerID.MatchString(created.ID):
		return "", hosted.MarkUncertain(hosted.Mismatch(created.ID))
	}
	return created.ID, nil
}

// Check tells, without making anything, whether the engine can honour a spec, and whether it has the image or
// would have to pull it. It does not look at mounts.
func (p *Provider) Check(ctx context.Context, spec providers.Spec) (hasImage bool, err error) {
	defer providerkit.Describe(ctx, &err, "docker: check", "")
	r, _, err := p.accept(ctx, spec)
	if err == nil && (spec.Network.Open || r.Network != "") {
		_, err = p.checkNetwork(ctx, cmp.Or(r.Network, p.sharedNetwork), r.Network == "")
	}
	if err != nil {
		return false, hosted.MarkNoEffect(err)
	}
	if _, err = p.client.ImageInspect(ctx, r.Image); errdefs.IsNotFound(err) {
		return false, nil
	}
	return err == nil, hosted.MarkNoEffect(classify(ctx, err))
}

// accept returns a spec's recipe, if it is valid and the engine can enforce it.
func (p *Provider) accept(ctx context.Context, spec providers.Spec) (recipe, engine, error) {
	options, err := hosted.Options[Options](spec)
	if err == nil {
		options, err = options.withDefaults()
	}
	switch err := cmp.Or(providerkit.CheckContext(ctx), spec.Validate(), err); {
	case err != nil:
		return recipe{}, engine{}, err
	case len(spec.Network.Allow) > 0:
		return recipe{}, engine{}, providerkit.Invalid(
			"the network can be open or blocked, but not filtered: see Options.Network",
		)
	case len(encodeEnv(spec.Env)) > providers.MaxCommandSize:
		return recipe{}, engine{}, providerkit.Invalid("Env is over %d bytes long as JSON", providers.MaxCommandSize)
	}
	if spec.Network.Block {
		options.Network = ""
	}
	r := recipe{
		Options:     options,
		Image:       cmp.Or(spec.Template, p.image),
		IdleSeconds: int64(math.Ceil(cmp.Or(spec.IdleTimeout, time.Hour).Seconds())),
	}
	e, err := p.sameEngine(ctx)
	if err != nil {
		return r, e, err
	}
	if e.isPodman && spec.Network.Open && r.Network == "" {
		return r, e, providerkit.Invalid(
			"Podman would let open sandboxes reach each other: to accept that, name a network in Options.Network",
		)
	}
	return r, e, e.canEnforce(options)
}
