//go:build linux

package calls

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/server/secrets"
)

// maxCarried bounds the variables that are carried over, in all.
const maxCarried = 64 << 10

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	shellsOwn    = []string{"PWD", "OLDPWD", "SHLVL", "_"}
)

// exports is how the commands' variables differ from those that they were given.
type exports struct {
	// Set has the name of a lease's variable, between two NULs, in place of its value. So no secret is written down,
	// and the next lease's own value is used.
	Set   map[string]string `json:"set,omitempty"`
	Unset []string          `json:"unset,omitempty"`
}

// origin is what a command began with.
type origin struct {
	script string
	// base has a command's variables before any export, among which are the lease's variables.
	base      proc.Env
	variables map[string]string
}

// apply returns a command's variables. It drops and names the exports that need a variable which this lease lacks.
func (e exports) apply(o origin) (env proc.Env, dropped []string) {
	env = o.base.With(nil)
	for _, name := range e.Unset {
		delete(env, name)
	}
	for _, name := range slices.Sorted(maps.Keys(e.Set)) {
		if value, ok := fillIn(e.Set[name], o.base); ok {
			env[name] = value
		} else {
			dropped = append(dropped, name)
			delete(e.Set, name)
		}
	}
	// A lease's own value wins over an earlier export, unless that builds on it, as with PATH.
	for name, value := range o.variables {
		if !strings.Contains(e.Set[name], reference(name)) {
			env[name] = value
		}
	}
	return env, dropped
}

// after returns the exports once a command has left some variables, and the names of those that there is no room for.
func (e exports) after(o origin, left proc.Env) (changed exports, uncarried []string) {
	changed.Set = map[string]string{}
	room := maxCarried
	names := slices.Sorted(maps.Keys(o.base.With(left)))
	slices.SortStableFunc(names, func(a, b string) int { return len(left[a]) - len(left[b]) })
	for _, name := range names {
		before, wasSet := o.base[name]
		_, isLeases := o.variables[name]
		value, isSet := left[name]
		switch {
		case !isCarried(name) || isSet == wasSet && value == before:
		case isLeases && (before == "" || !strings.Contains(value, before)):
		case !isSet:
			changed.Unset = append(changed.Unset, name)
		case len(name)+len(value) > room:
			uncarried = append(uncarried, name)
		default:
			room -= len(name) + len(value)
			changed.Set[name] = e.template(o, name, value)
		}
	}
	return changed, uncarried
}

func isCarried(name string) bool {
	return variableName.MatchString(name) && !slices.Contains(shellsOwn, name) && !strings.HasPrefix(name, ownPrefix)
}

func reference(name string) string { return "\x00" + name + "\x00" }

// template returns what [exports.Set] has for a value. What the script spells out has not come from the lease.
func (e exports) template(o origin, name, value string) string {
	if earlier, ok := fillIn(e.Set[name], o.base); ok && earlier == value {
		return e.Set[name]
	}
	known := secrets.Among(o.variables)
	longestFirst := slices.Sorted(maps.Keys(o.variables))
	slices.SortStableFunc(longestFirst, func(a, b string) int { return len(o.variables[b]) - len(o.variables[a]) })
	var pairs []string
	for _, source := range longestFirst {
		held := o.variables[source]
		isSecret := known[source] != "" && !strings.Contains(o.script, held)
		isCopy := held == value && strings.Contains(o.script, source)
		if isSecret || isCopy || source == name {
			pairs = append(pairs, held, reference(source))
		}
	}
	return strings.NewReplacer(pairs...).Replace(value)
}

// fillIn fails if the template needs a variable that this lease lacks.
func fillIn(template string, base proc.Env) (value string, ok bool) {
	parts := strings.Split(template, "\x00")
	for i := 1; i < len(parts); i += 2 {
		parts[i], ok = base[parts[i]]
		if !ok {
			return "", false
		}
	}
	return strings.Join(parts, ""), true
}
