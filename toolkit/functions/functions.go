// Package functions lets code in a sandbox call the application's own functions, with no network and no credential.
//
// A cell runs "import app" and "app.search(query=…)", and a command runs "app search --query …". The function runs in
// the host's process. A sandbind.Client does all of this for a turn: use this package only with leases of your own.
package functions

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/sandbind/sandbind/providers"
)

// Function is one that a sandbox may call. Make it with [New]. Its methods return a changed copy.
type Function struct {
	name, description string
	// out is nil if the result's type has no schema.
	in, out  *jsonschema.Schema
	resolved *jsonschema.Resolved
	// bind decodes the arguments, and returns the call.
	bind func(arguments []byte) (func(context.Context) (any, error), error)
	// err is why the function cannot be offered.
	err error

	timeout      time.Duration
	isRepeatable bool
	isTool       bool
}

// New returns a function with a name that Python allows, such as "search".
//
// In is a struct, whose fields are the arguments as encoding/json names them. One with omitempty or omitzero is
// optional, and its tag jsonschema describes it. The arguments are checked against that before run is called. They come
// from a stranger's code, so take the user from the context and never from them.
func New[In, Out any](name, description string, run func(context.Context, In) (Out, error)) Function {
	f := Function{name: name, description: description, timeout: time.Minute}
	f.bind = func(arguments []byte) (func(context.Context) (any, error), error) {
		var in In
		err := json.Unmarshal(arguments, &in)
		return func(ctx context.Context) (any, error) { return run(ctx, in) }, err
	}
	f.out, _ = schemaFor[Out]() // A result with no schema is only left undescribed.
	f.in, f.err = schemaFor[In]()
	switch {
	case f.err != nil:
	case run == nil:
		f.err = errors.New("it is nil")
	case f.in.Type != "object":
		f.err = fmt.Errorf("its arguments must be a struct, and not %v", reflect.TypeFor[In]())
	default:
		f.resolved, f.err = f.in.Resolve(nil)
	}
	return f
}

// SafeToRepeat says that a second run does no harm, as with a search. If a replica dies during a call, the next then
// runs it again. Otherwise the code gets an exception, which says that the call may or may not have taken effect.
func (f Function) SafeToRepeat() Function {
	f.isRepeatable = true
	return f
}

// WithTimeout changes a call's time limit, which by default is a minute.
func (f Function) WithTimeout(timeout time.Duration) Function {
	f.timeout = timeout
	return f
}

// AlsoAsTool offers the function to the model as an ordinary tool too, named app_NAME, which needs no sandbox. Like any
// tool of the host's own, that runs again if its turn is repeated.
func (f Function) AlsoAsTool() Function {
	f.isTool = true
	return f
}

// Visible marks an error whose text the sandbox's code and the model may see. Of any other, they learn only that the
// function failed. Text that is wrapped around a visible error stays hidden. Visible(nil) is nil.
func Visible(err error) error {
	if err == nil {
		return nil
	}
	return visibleError{err}
}

type visibleError struct{ error }

func (e visibleError) Unwrap() error { return e.error }

var (
	validName      = regexp.MustCompile(`^[a-z][A-Za-z0-9_]{0,59}$`)
	pythonKeywords = strings.Fields(`and as assert async await break class continue def del elif else except finally for
		from global if import in is lambda nonlocal not or pass raise return try while with yield`)
)

// Check returns an error that names the first function which cannot be offered, if any.
func Check(all []Function) error {
	for i, f := range all {
		err := f.err
		switch {
		case f.bind == nil:
			err = errors.New("it is the zero Function")
		case !validName.MatchString(f.name) || slices.Contains(pythonKeywords, f.name):
			err = errors.New("a name is up to 60 letters, digits and underscores, " +
				"starts with a small letter, and is none of Python's keywords")
		case slices.ContainsFunc(all[:i], func(other Function) bool { return other.name == f.name }):
			err = errors.New("another has that name")
		case f.timeout <= 0:
			err = errors.New("its timeout is not positive")
		}
		if err != nil {
			return fmt.Errorf("%w: the function %.80q: %w", providers.ErrInvalid, f.name, err)
		}
	}
	return nil
}
