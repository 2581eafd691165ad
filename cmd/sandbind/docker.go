package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/docker/go-units"

	"github.com/sandbind/sandbind/providers/docker"
)

// dockerConfig holds an environment's settings that only Docker takes.
type dockerConfig struct {
	Host          string   `toml:"host"`
	SharedNetwork string   `toml:"shared_network"`
	CPUs          float64  `toml:"cpus"`
	Memory        byteSize `toml:"memory"`
	AllowSwap     bool     `toml:"allow_swap"`
	Processes     int64    `toml:"processes"`
	Disk          byteSize `toml:"disk"`
	Runtime       string   `toml:"runtime"`
	User          string   `toml:"user"`
	Network       string   `toml:"network"`
	Mounts        mounts   `toml:"mounts"`
}

func (c dockerConfig) dockerOptions() docker.Options {
	options := docker.Options{
		CPUs: c.CPUs, Memory: int64(c.Memory), AllowSwap: c.AllowSwap, Processes: c.Processes, Disk: int64(c.Disk),
		Runtime: c.Runtime, User: c.User, Network: c.Network,
	}
	for _, target := range slices.Sorted(maps.Keys(c.Mounts)) {
		options.Mounts = append(options.Mounts, docker.Mount{Source: c.Mounts[target], Target: target})
	}
	return options
}

// mounts goes from a target to its source. The TOML library would drop a value of another type in silence.
type mounts map[string]string

func (m *mounts) UnmarshalTOML(value any) error {
	table, ok := value.(map[string]any)
	*m = mounts{}
	for target, source := range table {
		text, isText := source.(string)
		(*m)[target] = text
		ok = ok && isText
	}
	if !ok {
		return errors.New("mounts is a table, such as { '/data' = '/srv/datasets' }")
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

// examineDocker tells whether the engine could make the environment's sandboxes.
func (a *app) examineDocker(ctx context.Context, name string) []checkView {
	a.mu.Lock()
	p, isDocker := a.providers[name].(*docker.Provider)
	a.mu.Unlock()
	env, err := a.environment(ctx, name, reading)
	if err != nil || !isDocker {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	check := checkView{"containers of " + name, "ok", "the engine can enforce the limits, and has the image"}
	switch hasImage, err := p.Check(ctx, env.Spec); {
	case err != nil:
		check.Status, check.Detail = "problem", err.Error()
	case !hasImage:
		check.Status = "warning"
		check.Detail = "the engine lacks the image, so the first sandbox will wait for a pull"
	}
	return []checkView{check}
}
