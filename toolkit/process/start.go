package process

import (
	"cmp"
	"context"
	"fmt"
	"path"

	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
)

// Spec describes a process. Exactly one of Args and Shell is set. Together with Env they may hold 12 KiB: put a
// longer script in a file. Its JSON form is a service's declaration.
type Spec struct {
	// Args, Shell, Env and Dir are as in [providers.Command]. A service's are stored in the workspace, so give it
	// secrets through the lease's variables, which every process inherits and none of this package's files holds.
	Args  []string          `json:"args,omitempty"`
	Shell string            `json:"shell,omitempty"`
	Env   map[string]string `json:"env,omitempty"`
	Dir   string            `json:"dir,omitempty"`
	// Description, if set, is what [Status.Command] shows in place of the command line.
	Description string `json:"description,omitempty"`
	// Input keeps its stdin open for [Write]. Otherwise that is empty.
	Input bool `json:"input,omitempty"`
	// Terminal gives it a terminal of 200 columns and 50 rows for all three streams, which [Write] types into.
	Terminal bool `json:"terminal,omitempty"`
	// MaxOutput bounds its output on disk, from 64 KiB to 1 GiB. The default is 8 MiB. Past that, at least
	// the first and the last quarter of so many bytes are kept.
	MaxOutput int `json:"max_output,omitempty"`
	// Service declares it as one to keep running. It is started again whenever it ends, at pauses that double from a
	// second to a minute, and by [StartServices] in any sandbox that has this workspace.
	Service bool `json:"-"`
	// Port is where a service listens, if it does. Another service's is [providers.ErrInvalid].
	Port int `json:"port,omitempty"`
}

func (spec Spec) validate() error {
	if err := wire.Spec(spec).Validate(); err != nil {
		return invalid("%v", err)
	}
	return providers.Command{Args: spec.Args, Shell: spec.Shell, Env: spec.Env, Dir: spec.Dir}.Validate()
}

// Start starts a process under a name of up to 64 letters, digits, dots, dashes and underscores, and returns
// once it runs.
//
// A name runs once. If the sandbox has it already, running or ended, Start only returns its status, so it is safe to
// repeat after any error, from any replica. With another command it is [ErrNameTaken]. A service is the exception:
// one that is not running is declared anew, and started.
//
// The process is its command: once that exits, any children are killed half a second later. So keep a server
// in the foreground.
func Start(ctx context.Context, s providers.Sandbox, name string, spec Spec) (Status, error) {
	p := subject{Ref: wire.Ref{Name: name, Run: random.Hex(4)}}
	if err := cmp.Or(checkName(name), spec.validate()); err != nil {
		return Status{}, p.explain(err)
	}
	// Another provider has its workspace elsewhere.
	if rel, inside := providerkit.Below(s.Workdir(), path.Clean(spec.Dir)); inside && path.IsAbs(spec.Dir) {
		spec.Dir = rel
	}
	said, err := ask(ctx, s, wire.StartProcess, wire.Start{Ref: p.Ref, Spec: wire.Spec(spec), Service: spec.Service})
	status, err := p.status(s, said, err)
	if err == nil && said.Taken {
		err = p.explain(fmt.Errorf("%w: %q", ErrNameTaken, status.Command))
	}
	return status, err
}
