package daytona

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// job is the shell side of one command. The daemon has no argv, stdin, separate streams or kill, and its
// logs mangle bytes, so the streams go through files in a folder named for the job's tag.
type job struct{ tag string }

func (j job) dir() string { return "/tmp/.sandbind-" + j.tag }

// maxInline is the most of each stream that comes back in the reply that ran the command.
const maxInline = 48 << 10

// The scripts end with one line that starts with the tag, which parseReport reads.
const (
	// The daemon's shell only saves the text and hands it to sh. Only it, not ps, sees the variables.
	startScript = `{ mkdir -m 700 {dir} 2>/dev/null || chmod 700 {dir}; } && cat >{dir}/run <<'{tag}'
if [ "$1" = supervise ]; then
	echo $$ >{dir}/pid
	[ ! -e {dir}/cancelled ] || exit
	(exec <{stdin} >{dir}/out 2>{dir}/err
	export {variables}
	exec {argv})
	echo $? >{dir}/exit
	exit
fi
cd {cwd} 2>/dev/null || { rm -rf {dir}; echo {tag} nodir; exit; }
setsid /bin/sh {dir}/run supervise >/dev/null 2>&1
code=$?
[ ! -s {dir}/exit ] || read -r code <{dir}/exit
set -- $(stat -c %s {dir}/out {dir}/err)
if [ -e {dir}/watched ] || [ "$1" -gt {inline} ] || [ "$2" -gt {inline} ]; then
	echo {tag} exit $code $1 $2
else
	encode() { printf ' .'; [ "$1" = 0 ] || head -c "$1" "$2" | base64 -w 0; }
	printf %s "{tag} inline $code $1 $2"; encode "$1" {dir}/out; encode "$2" {dir}/err; echo
	exec rm -rf {dir}
fi
{tag}
/bin/sh {dir}/run </dev/null
`
	// Being watched keeps the files, in case the reply that ran the command is lost.
	statusScript = `cd {dir} 2>/dev/null && : >watched && read -r pid <pid || { echo {tag} absent; exit; }
if [ ! -s exit ] && kill -0 "$pid" 2>/dev/null; then echo {tag} running
elif [ -s exit ]; then echo {tag} exit $(cat exit) $(stat -c %s out err)
else echo {tag} absent; fi`
)

// fill replaces in one pass, so that the caller's text is never taken for a placeholder.
func (j job) fill(script string, pairs ...string) string {
	return strings.NewReplacer(append(pairs, "{dir}", j.dir(), "{tag}", j.tag, "{inline}", strconv.Itoa(maxInline))...).Replace(script)
}

func (j job) start(cmd providers.Command, cwd string) string {
	var variables []string
	for _, name := range slices.Sorted(maps.Keys(cmd.Env)) {
		variables = append(variables, name+"="+cmd.Env[name])
	}
	stdin := "/dev/null"
	if cmd.Stdin != nil {
		stdin = j.dir() + "/in"
	}
	return j.fill(startScript, "{stdin}", stdin, "{cwd}", hosted.Quote(cwd), "{argv}", hosted.Quote(cmd.Argv()...),
		"{variables}", hosted.Quote(append(variables, hosted.TagVariable+"="+j.tag)...))
}

func (j job) status() string { return underSh(j.fill(statusScript)) }

// kill marks the job before it reads its PID, and the job writes its PID before it reads the mark. If the
// job has not started, the mark stays so that it never does.
func (j job) kill() string {
	return underSh(j.fill("mkdir -p {dir}; : >{dir}/cancelled\n") + hosted.KillScript(j.tag, j.fill("$(cat {dir}/pid 2>/dev/null)")) +
		j.fill(`if [ -n "$group" ]; then rm -rf {dir}; else rm -f {dir}/in; fi`))
}

func (j job) remove() string { return underSh("rm -rf " + j.dir()) }

// report is what a script said of a job.
type report struct {
	state    string // nodir, absent, running, exit or inline
	exitCode int
	sizes    [2]int64  // of stdout and stderr
	inline   [2][]byte // their contents, if the state is inline
}

func (r report) ended() bool { return r.state == "exit" || r.state == "inline" }

// parseReport finds the job's line among whatever else the daemon's shell printed.
func (j job) parseReport(output string) (r report, err error) {
	var fields []string
	for line := range strings.Lines(output) {
		if words := strings.Fields(line); len(words) > 1 && strings.HasSuffix(words[0], j.tag) {
			r.state, fields = words[1], words[2:]
		}
	}
	switch want, known := map[string]int{"nodir": 0, "absent": 0, "running": 0, "exit": 3, "inline": 5}[r.state]; {
	case !known || len(fields) != want:
		return report{}, errors.New("the sandbox's shell gave no report: is its disk full, or a standard tool missing?")
	case want == 0:
		return r, nil
	}
	r.exitCode, err = strconv.Atoi(fields[0])
	for i := 0; i < 2 && err == nil; i++ {
		var size uint64
		size, err = strconv.ParseUint(fields[1+i], 10, 63)
		if r.sizes[i] = int64(size); err == nil && r.state == "inline" {
			if r.inline[i], err = base64.StdEncoding.DecodeString(fields[3+i][1:]); int64(len(r.inline[i])) != r.sizes[i] {
				err = cmp.Or(err, errors.New("its output is not of the size stated"))
			}
		}
	}
	if err != nil {
		return report{}, fmt.Errorf("the command's report is damaged: %w", err)
	}
	return r, nil
}
