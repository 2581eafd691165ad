package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"path"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// settings are what a volume's labels cannot hold: secrets, and what may change. They are a stored format.
type settings struct {
	Env map[string]string
	// Open means that the sandbox is on the shared network.
	Open bool
}

// settingsFile is root's, in a folder where others can neither remove nor replace it.
const settingsFile = stateDir + "/.sandbind-settings"

var errRecipe = providerkit.Refuse(
	providers.ErrMismatch,
	"the volume's %s is not as this provider writes it",
	recipeLabel,
)

// remake gives a sandbox a container in place of one that was removed. It also succeeds if another caller has just
// made one.
func (p *Provider) remake(ctx context.Context, s parts) error {
	var r recipe
	if json.Unmarshal([]byte(s.labels[recipeLabel]), &r) != nil {
		return errRecipe
	}
	engine, err := p.sameEngine(ctx)
	if err != nil {
		return err
	}
	if err := engine.canEnforce(r.Options); err != nil {
		return err
	}
	original, err := p.ensureStateVolume(ctx, s)
	if err != nil {
		return err
	}
	var kept settings
	var found bool
	// In a volume that was made again, the sandbox's own code could have written the file.
	if r.HasSettings && original {
		kept, found, err = p.readSettings(ctx, s.id, r.Image)
		if err != nil {
			return err
		}
	}
	request, err := p.plan(ctx, engine, s.labels, r, kept)
	if err != nil {
		return err
	}
	request.Config.Labels[remadeLabel] = remadeWhole
	if r.HasSettings && !found {
		request.Config.Labels[remadeLabel] = remadeBare
	}
	// The engine would fill an empty workspace from the image.
	request.HostConfig.Mounts[0].VolumeOptions = &mount.VolumeOptions{NoCopy: true}
	if _, err := p.makeContainer(ctx, request); !errors.Is(err, errNameTaken) {
		return err
	}
	return nil
}

// ensureStateVolume makes the second volume if that has gone, since the engine would give it no labels.
// It reports whether it is the one that the sandbox was made with.
func (p *Provider) ensureStateVolume(ctx context.Context, s parts) (original bool, _ error) {
	labels, err := p.volumeLabels(ctx, s.id, stateVolume(s.id))
	if labels != nil || err != nil {
		return labels[remadeLabel] == "", err
	}
	labels = maps.Clone(s.labels)
	labels[remadeLabel] = remadeBare
	return false, p.makeVolume(ctx, client.VolumeCreateOptions{Name: stateVolume(s.id), Labels: labels})
}

func (p *Provider) writeSettings(ctx context.Context, containerID string, kept settings) error {
	encoded, _ := json.Marshal(kept) // it has only text
	header := tar.Header{Name: path.Base(settingsFile), Mode: 0o600}
	return p.unpack(ctx, containerID, stateDir, file{header: header, content: encoded})
}

type file struct {
	header  tar.Header
	content []byte
}

// unpack has the engine write files and folders, as root.
func (p *Provider) unpack(ctx context.Context, containerID, dir string, files ...file) error {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, f := range files {
		f.header.ModTime = time.Now()
		f.header.Size = int64(len(f.content))
		if err := w.WriteHeader(&f.header); err != nil {
			return err
		}
		if _, err := w.Write(f.content); err != nil {
			return err
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	options := client.CopyToContainerOptions{DestinationPath: dir, Content: &archive}
	_, err := p.client.CopyToContainer(ctx, containerID, options)
	return p.classifyOn(ctx, containerID, err)
}

// readSettings reaches the volume through a container that is never started.
func (p *Provider) readSettings(ctx context.Context, id, image string) (kept settings, found bool, _ error) {
	reader, err := p.makeContainer(ctx, client.ContainerCreateOptions{
		Config: &container.Config{
			Image:      image,
			Entrypoint: []string{"true"},
			Labels:     map[string]string{sandboxLabel: "true", idLabel: id},
		},
		HostConfig: &container.HostConfig{
			NetworkMode: network.NetworkNone,
			Mounts:      []mount.Mount{{Type: mount.TypeVolume, Source: stateVolume(id), Target: stateDir}},
		},
	})
	if err != nil {
		return kept, false, err
	}
	defer func() {
		ctx, cancel := wait.CleanupContext(ctx, hosted.CleanupTimeout)
		defer cancel()
		_, _ = p.removeContainer(ctx, reader) // best effort: deleting the sandbox also removes it
	}()

	copied, err := p.client.CopyFromContainer(ctx, reader, client.CopyFromContainerOptions{SourcePath: settingsFile})
	if errdefs.IsNotFound(err) {
		_, err := p.inspect(ctx, reader) // to be sure that it is the file which is missing
		if errors.Is(err, providers.ErrNotFound) {
			return kept, false, errContainerRemoved
		}
		return kept, false, err
	}
	if err != nil {
		return kept, false, classify(ctx, err)
	}
	defer copied.Content.Close()
	archive := tar.NewReader(copied.Content)
	if _, err := archive.Next(); err != nil {
		return kept, false, classify(ctx, err)
	}
	encoded, err := io.ReadAll(io.LimitReader(archive, 2*providers.MaxCommandSize))
	if err != nil {
		return kept, false, classify(ctx, err)
	}
	if json.Unmarshal(encoded, &kept) != nil {
		return settings{}, false, nil // damaged settings count as lost
	}
	return kept, true, nil
}
