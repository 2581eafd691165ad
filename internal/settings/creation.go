package settings

import (
	"context"
	"strings"

	"github.com/sandbind/sandbind/binding"
)

const (
	// CreationName tells a tool that has none of an application's code what a sandbox that it made would lack.
	// It holds NothingNeeded, or words for people. It is absent until a manager that knows of it has started.
	CreationName = "creation-needs"
	// NothingNeeded means that no manager of the store has given new sandboxes more than a template.
	NothingNeeded = "nothing"
)

type toolKey struct{}

// AsTool returns a context in which [NoteCreationNeeds] notes nothing, for a manager that is not the application's.
func AsTool(ctx context.Context) context.Context { return context.WithValue(ctx, toolKey{}, true) }

// NoteCreationNeeds records what a manager gives new sandboxes. One that gives nothing may only be a sweeper, so
// it never takes another's word away.
func NoteCreationNeeds(ctx context.Context, store binding.Store, needs []string) (err error) {
	switch {
	case ctx.Value(toolKey{}) != nil:
	case len(needs) == 0:
		_, err = SetIfAbsent(ctx, store, CreationName, NothingNeeded)
	default:
		err = Set(ctx, store, CreationName, strings.Join(needs, ", "))
	}
	return err
}
