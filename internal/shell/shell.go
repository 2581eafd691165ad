// Package shell holds the shell programs that mark a command's processes and stop them, for every provider
// that runs real ones. They need only a POSIX shell, grep, sed and Linux's /proc.
package shell

import (
	_ "embed"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandbind/sandbind/internal/random"
)

var (
	// Enter defines the functions sandbind_mark and sandbind_enter, with which a launcher starts a command.
	//go:embed enter.sh
	Enter string
	//go:embed stop.sh
	stopSource string
	// StopScript is the text of [Tag.Stop], for a script that has to run it. Its comments say how.
	StopScript = Script(stopSource)
)

// Script joins parts into one program, without their comments and indentation, since it travels with each call.
func Script(parts ...string) string {
	var script strings.Builder
	for line := range strings.Lines(strings.Join(parts, "")) {
		line = strings.TrimLeft(line, "\t\n")
		if !strings.HasPrefix(line, "#") {
			script.WriteString(line)
		}
	}
	return script.String()
}

// Program is a process to start, with variables to add to its environment.
type Program struct {
	Argv []string
	Env  map[string]string
}

// maxVariableSize is under Linux's limit of 128 KiB.
const maxVariableSize = 120 << 10

// Run returns the program that runs a script under a name. The script and its arguments travel in variables, which
// it then unsets: on its command line, a command's ps would show them, and its "pkill -f" would match them.
func Run(name, script string, args ...string) Program {
	p := Program{Env: map[string]string{}}
	text := "set -- " + Quote(args...) + "\n" + script
	prefix := "sandbind_" + random.Hex(4) + "_" // another program may be what runs this one
	var names []string
	for text != "" {
		size := variableSize(text)
		variable := prefix + strconv.Itoa(len(names))
		names = append(names, variable)
		p.Env[variable] = text[:size]
		text = text[size:]
	}
	line := `eval "unset ` + strings.Join(names, " ") + `; $` + strings.Join(names, "$") + `"`
	p.Argv = []string{"/bin/sh", "-c", line, name}
	return p
}

// variableSize returns how much of text fits in one variable, without splitting a UTF-8 character.
func variableSize(text string) int {
	if len(text) <= maxVariableSize {
		return len(text)
	}
	size := maxVariableSize
	for size > maxVariableSize-utf8.UTFMax && !utf8.RuneStart(text[size]) {
		size--
	}
	return size
}

// Quote makes each word one word of a POSIX shell, whatever it holds.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// ChildOutputTimeout is how long a command's children may go on writing once it has ended. It lets a "tee" finish.
const ChildOutputTimeout = 500 * time.Millisecond

// Tag names one command. It is a number, so that it can serve as a resource limit.
type Tag string

// NewTag returns a tag that no other command has.
func NewTag() Tag { return Tag(strconv.FormatInt(1e17+rand.Int64N(9e17), 10)) }

// Launcher is the name under which to run the command's launcher, by which [Tag.Stop] finds that.
func (t Tag) Launcher() string { return "sandbind-launcher-" + string(t) }

// Stop returns the program that ends the command's processes, and exits once they are gone. With a grace
// period it sends SIGTERM first, and spares the launcher, which may have output left to pass on.
// With useSudo it tries sudo on those that it may not signal.
func (t Tag) Stop(grace time.Duration, useSudo bool) Program {
	const tick = 10 * time.Millisecond // of /proc/uptime
	ticks := int((grace + tick - 1) / tick)
	return Run("sh", StopScript, string(t), strconv.Itoa(ticks), strconv.FormatBool(useSudo))
}
