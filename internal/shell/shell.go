// Package shell holds the shell programs that mark a command's processes and stop them, for every provider
// that runs real ones. They need only a POSIX shell, grep, sed and Linux's /proc.
package shell

import (
	_ "embed"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"
)

var (
	// Enter defines the function sandbind_enter, through which a launcher starts a command.
	//go:embed enter.sh
	Enter string
	//go:embed stop.sh
	stop string
)

// Script joins parts into one program, without their comments and indentation, since it travels with each call.
func Script(parts ...string) string {
	var script strings.Builder
	for line := range strings.Lines(strings.Join(parts, "")) {
		if line = strings.TrimLeft(line, "\t\n"); !strings.HasPrefix(line, "#") {
			script.WriteString(line)
		}
	}
	return script.String()
}

// Argv returns the program and arguments that run a script.
func Argv(script string, args ...string) []string {
	return append([]string{"/bin/sh", "-c", script, "sh"}, args...)
}

// Quote makes each word one word of a POSIX shell, whatever it holds.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// Tag names one command. It is a number, so that it can serve as a resource limit.
type Tag string

// NewTag returns a tag that no other command has.
func NewTag() Tag { return Tag(strconv.FormatInt(1e17+rand.Int64N(9e17), 10)) }

// Launcher is a word for the arguments of the command's launcher, by which [Tag.Stop] finds that.
func (t Tag) Launcher() string { return "sandbind-launcher-" + string(t) }

// Stop returns the program that ends the command's processes, and exits once they are gone. With a grace
// period it sends SIGTERM first, and spares the launcher, which may have output left to pass on.
// With useSudo it tries sudo on those that it may not signal.
func (t Tag) Stop(grace time.Duration, useSudo bool) []string {
	const tick = 10 * time.Millisecond // of /proc/uptime
	return Argv(Script(stop), string(t), strconv.Itoa(int((grace+tick-1)/tick)), strconv.FormatBool(useSudo))
}
