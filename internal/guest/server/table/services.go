//go:build linux

package table

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/untrusted"
)

// servicesFolder is part of the stored format.
const servicesFolder = "services"

// maxDeclaration is more than any valid spec takes as JSON.
const maxDeclaration = 96 << 10

// declaration is a service as the workspace has it.
type declaration struct {
	name    string
	spec    wire.Spec
	problem string
}

func (t *Table) declarationPath(name string) string {
	return disk.Travelling(t.workspace, path.Join(servicesFolder, name+".json"))
}

func (t *Table) declaration(name string) (d declaration, isDeclared bool) {
	if !wire.IsName(name) {
		return d, false
	}
	d.name = name
	data, err := disk.Read(t.declarationPath(name), maxDeclaration)
	if err != nil && !errors.Is(err, disk.ErrTooLarge) {
		return d, false
	}
	if err == nil {
		err = untrusted.Unmarshal(data, &d.spec, wire.MaxSpecSize)
	}
	d.spec.Service = true
	if err == nil {
		err = d.spec.Validate()
	}
	if err != nil {
		d.spec = wire.Spec{Service: true}
		d.problem = fmt.Sprintf(".sandbind/services/%s.json is not a service's declaration: %.200s", name, err.Error())
	}
	return d, true
}

// declarations returns them by name.
func (t *Table) declarations() (all []declaration) {
	files := disk.Names(disk.Travelling(t.workspace, servicesFolder), maxListed)
	for _, file := range files {
		if name, isJSON := strings.CutSuffix(file, ".json"); isJSON {
			if d, isDeclared := t.declaration(name); isDeclared {
				all = append(all, d)
			}
		}
	}
	slices.SortFunc(all, func(a, b declaration) int { return strings.Compare(a.name, b.name) })
	return all
}

// status is that of a service which this sandbox has not run.
func (d declaration) status() wire.Status {
	return wire.Status{
		Ref:      wire.Ref{Name: d.name},
		State:    wire.Lost,
		ExitCode: -1,
		Command:  summary(d.spec),
		Service:  true,
		Port:     d.spec.Port,
		Problem:  d.problem,
	}
}

func (t *Table) serviceStatus(d declaration) wire.Status {
	e := t.entries[d.name]
	if e == nil {
		return d.status()
	}
	status := e.statusLocked()
	status.Problem = d.problem
	return status
}

func (t *Table) declare(name string, spec wire.Spec) error {
	if d, isDeclared := t.declaration(name); isDeclared && digest(d.spec) == digest(spec) {
		return nil
	}
	err := disk.WriteTravelling(t.workspace, path.Join(servicesFolder, name+".json"), wire.Encode(spec))
	if err != nil {
		return undeclarable(err)
	}
	return nil
}

func undeclarable(err error) error {
	if disk.IsFull(err) {
		return wire.Errorf(wire.Capacity, "a service cannot be declared, since the sandbox's disk is full")
	}
	return wire.Errorf(wire.Invalid, "the workspace's .sandbind/services cannot be written to: %v", err)
}

func (t *Table) startNewService(l Launch) (wire.Status, error) {
	for _, d := range t.declarations() {
		// Otherwise it would seem to be up because the other answers.
		if d.name != l.Name && l.Spec.Port != 0 && d.spec.Port == l.Spec.Port {
			const taken = "port %d is that of the service %q: stop that first"
			return wire.Status{}, wire.Errorf(wire.Invalid, taken, l.Spec.Port, d.name)
		}
	}
	_, wasDeclared := t.declaration(l.Name)
	if err := t.declare(l.Name, l.Spec); err != nil {
		return wire.Status{}, err
	}
	status, err := t.launch(l)
	if err != nil && !wasDeclared {
		_ = os.Remove(t.declarationPath(l.Name)) // If that fails, the service has a problem to show.
	}
	return status, err
}

// StartServices starts the declared services that are not running, and returns the status of each.
func (t *Table) StartServices(env proc.Env) (services []wire.Status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, d := range t.declarations() {
		status := t.serviceStatus(d)
		if status.State.Ended() && d.problem == "" {
			start := wire.Start{Ref: wire.Ref{Name: d.name, Run: NewRun()}, Spec: d.spec, Service: true}
			if started, err := t.launch(Launch{Start: start, Env: env}); err != nil {
				status.Problem = fmt.Sprintf("the service %q cannot be started: %v", d.name, err)
			} else {
				status = started
			}
		}
		services = append(services, status)
	}
	return services
}

// NewRun returns a value for [wire.Ref.Run].
func NewRun() string { return disk.RandomName()[:8] }

// Crashing returns the service on a port, if it has crashed twice in a row.
func (t *Table) Crashing(port int) *wire.Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.entries {
		if e.record.Port == port && e.record.State == wire.Restarting && e.crashes > 1 {
			return new(e.statusLocked())
		}
	}
	return nil
}
