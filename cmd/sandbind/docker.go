package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/docker/go-units"

	"github.com/sandbind/sandbind/providers/docker"
)

// dockerConfig holds an environment's settings that only Docker takes.
type dockerConfig struct {
	Host          string `toml:"host"`
	SharedNetwork string `toml:"shared_network"`
	AllowSwap     bool   `toml:"allow_swap"`
	Processes     int64  `toml:"processes"`
	Runtime       string `toml:"runtime"`
	User          string `toml:"user"`
	Network       string `toml:"network"`
	Mounts        mounts `toml:"mounts"`
}

func (e environmentConfig) dockerOptions() docker.Options {
	options := docker.Options{
		CPUs:      e.CPUs,
		Memory:    int64(e.Memory),
		AllowSwap: e.AllowSwap,
		Processes: e.Processes,
		Disk:      int64(e.Disk),
		Runtime:   e.Runtime,
		User:      e.User,
		Network:   e.Network,
	}
	for _, target := range slices.Sorted(maps.Keys(e.Mounts)) {
		options.Mounts = append(options.Mounts, docker.Mount{Source: e.Mounts[target], Target: target})
	}
	return options
}

// mounts maps each target to its source.
type mounts map[string]string

var errBadMounts = errors.New("mounts is a table, such as { '/data' = '/srv/datasets' }")

// UnmarshalTOML refuses a value of another type, which the TOML library would silently drop.
func (m *mounts) UnmarshalTOML(value any) error {
	sources, ok := value.(map[string]any)
	if !ok {
		return errBadMounts
	}
	*m = mounts{}
	for target, source := range sources {
		text, ok := source.(string)
		if !ok {
			return errBadMounts
		}
		(*m)[target] = text
	}
	return nil
}

// byteSize is written as for the docker command.
type byteSize int64

func (s *byteSize) UnmarshalText(text []byte) error {
	if string(text) == "-1" {
		*s = docker.Unlimited
		return nil
	}
	size, err := units.RAMInBytes(string(text))
	if err != nil {
		return errors.New("a size is a number of bytes, or text such as '512m' or '2g'")
	}
	*s = byteSize(size)
	return nil
}

// dockerChecks tells whether the engine could make a Docker environment's sandboxes.
func (a *app) dockerChecks(ctx context.Context, environment string) []checkView {
	p, isDocker := a.openedProvider(environment).(*docker.Provider)
	if !isDocker {
		return nil
	}
	env, err := a.environment(ctx, environment, accessRead)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	name := "containers of " + environment
	switch hasImage, err := p.Check(ctx, env.Spec); {
	case err != nil:
		return []checkView{problemCheck(name, err.Error())}
	case !hasImage:
		image := cmp.Or(env.Spec.Template, p.Place().Image)
		detail := fmt.Sprintf("the engine lacks the image %q, so the first sandbox will wait for a pull", image)
		return []checkView{warningCheck(name, detail)}
	default:
		return []checkView{okCheck(name, "the engine can enforce the limits, and has the image")}
	}
}
