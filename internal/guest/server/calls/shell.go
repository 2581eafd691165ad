//go:build linux

package calls

import (
	"fmt"
	"os"
	"path"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/server/table"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// Our variables in a shell start with this, and are not carried over.
const ownPrefix = "sandbind_"

// maxVariable is under Linux's limit of 128 KiB.
const maxVariable = 120 << 10

// wrapper runs a script that is in variables, since on a command line its own "pkill -f" would match it. If the folder
// or the exported variables have changed, it hands them to the guest, also if the script exits. It is one line, so that
// the script's lines keep their numbers.
const wrapper = `eval "$` + proc.EnterVariable + `"; sandbind_script=%[1]s; ` +
	`unset sandbind_wrapper ` + proc.EnterVariable + ` %[2]s; sandbind_before=$(export -p); ` +
	`sandbind_carry() { set -- $?; sandbind_carry() { return $?; }; ` +
	`[ "$(export -p)" = "$sandbind_before" ] || %[3]s >/dev/null || (exec -c %[3]s) || :; return $1; }; ` +
	`trap '{ sandbind_carry && :; } 2>/dev/null' EXIT; ` + keepTrap + `eval "$sandbind_script"; ` +
	`{ sandbind_code=$?; set +x; sandbind_carry; } 2>/dev/null; exit $sandbind_code`

// keepTrap puts our action in front of any that a script sets for its exit. Only bash allows that.
const keepTrap = `[ -z "$BASH_VERSION" ] || eval 'trap() { builtin trap "$@" || return; { ` +
	`local -; set +x; eval "set -- $(builtin trap -p EXIT)"; ` +
	`[[ $BASHPID != $$ || ${3-} = *sandbind_carry* ]] || ` +
	`builtin trap "{ sandbind_carry && :; } 2>/dev/null; ${3-}" EXIT; } 2>/dev/null; }'; `

// forTerminals keeps programs from waiting in a pager.
var forTerminals = proc.Env{"TERM": "xterm-256color", "PAGER": "cat", "GIT_PAGER": "cat"}

func (r *Runner) startShell(t *try, name string) error {
	base := t.Env
	if t.Shell.Terminal {
		base = base.With(forTerminals)
	}
	folder, env, err := r.shell.begin(name, origin{script: t.Shell.Script, base: base, variables: t.Variables})
	if err != nil {
		return err
	}
	spec := wire.Spec{
		Args:        []string{shellProgram(), "-c", `eval "$sandbind_wrapper"`, path.Base(shellProgram())},
		Env:         wrap(t.Shell.Script, r.Carrier+" "+name),
		Dir:         folder,
		Description: fmt.Sprintf("%.200s", t.Shell.Script),
		Input:       t.Shell.Input,
		Terminal:    t.Shell.Terminal,
	}
	start := wire.Start{Ref: wire.Ref{Name: name, Run: table.NewRun()}, Spec: spec}
	_, err = r.Table.Start(
		table.Launch{
			Start:          start,
			Env:            env,
			Timeout:        t.Shell.Timeout,
			Enters:         true,
			AwaitsChildren: true,
			Masked:         true,
		},
	)
	return err
}

// shellProgram does not go by the PATH, which a command may have changed for those after it.
var shellProgram = sync.OnceValue(func() string {
	for _, bash := range []string{"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"} {
		if _, err := os.Stat(bash); err == nil {
			return bash
		}
	}
	return "/bin/sh"
})

// wrap returns the variables that hold a script and its wrapper.
func wrap(script, carrier string) map[string]string {
	env := map[string]string{}
	var names []string
	for script != "" {
		size := min(len(script), maxVariable)
		for size < len(script) && !utf8.RuneStart(script[size]) {
			size--
		}
		name := fmt.Sprint(ownPrefix, "script_", len(names))
		names = append(names, name)
		env[name] = script[:size]
		script = script[size:]
	}
	env["sandbind_wrapper"] = fmt.Sprintf(wrapper, "$"+strings.Join(names, "$"), strings.Join(names, " "), carrier)
	return env
}

// Carry takes what a shell's command has left, for the next.
func (r *Runner) Carry(left Left) { r.shell.carry(left) }
