package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
)

var (
	errStopButton = errors.New("the user pressed Stop")
	// errCutConnection is what a download from another sandbox may fail with. It says nothing of this one.
	errCutConnection error = &providers.Error{Kind: providers.ErrNotRunning, NoEffect: true, Err: io.EOF}
)

// ticker is a program that appends to the file named by its argument, until it is killed.
const ticker = `#!/bin/sh
trap '' TERM HUP
i=0; while [ $((i += 1)) -lt 2400 ] && echo >> "$1"; do sleep 0.05; done`

var strictExecCases = []testCase[*providerCheck]{
	{
		name: "StreamsByName",
		rule: "A command can open /dev/stdin, /dev/stdout and /dev/stderr, and loses nothing by it.",
		why: "Scripts write to /dev/stderr and tee to /dev/stdout; on a file that truncates, " +
			"and on another user's pipe it is refused.",
		needs: Strict | Shell,
		run: func(c *providerCheck) {
			b := c.box()
			got := b.shell("echo one; echo two >/dev/stdout; echo three >>/dev/stdout; echo four; " +
				"echo a >&2; echo b >/dev/stderr; echo c >&2")
			c.equal("the output", execResult{Stdout: "one\ntwo\nthree\nfour\n", Stderr: "a\nb\nc\n"}, got)
			stdin := strings.NewReader("first\nsecond\n")
			got = b.exec(providers.Command{Shell: "read -r line; cat /dev/stdin", Stdin: stdin})
			c.equal("the input", execResult{Stdout: "second\n"}, got)
		},
	},
	{
		name:  "OneStream",
		rule:  "If Stdout and Stderr are the same writer, the output keeps its order.",
		why:   "A traceback that comes before the line which caused it misleads both users and models.",
		needs: Strict | Shell,
		run: func(c *providerCheck) {
			b := c.box()
			var want, got strings.Builder
			for i := range 200 {
				fmt.Fprintf(&want, "out %d\nerr %[1]d\n", i)
			}
			const line = `i=0; while [ $i -lt 200 ]; do echo out $i; echo err $i >&2; i=$((i+1)); done`
			c.ok("Exec", errOf(b.Exec(c.ctx, providers.Command{Shell: line, Stdout: &got, Stderr: &got})))
			c.equal("the output", want.String(), got.String())
		},
	},
	{
		name: "BackgroundChild",
		rule: "Exec returns when the command's own process ends, with all that it wrote, " +
			"though a child has the streams open.",
		why:   "A model starts a server with an ampersand, and the turn would hang.",
		needs: Strict | Shell,
		run: func(c *providerCheck) {
			b := c.box()
			ctx, cancel := context.WithTimeout(c.ctx, c.lagTimeout)
			defer cancel()
			var stdout, stderr strings.Builder
			const line = `wait='while [ -e "$0" ]; do sleep 0.2; done'; : >alive
			sh -c "$wait" "$PWD/alive" & setsid sh -c "$wait" "$PWD/alive" 2>/dev/null &
			head -c 300000 /dev/zero; echo up; printf err >&2; exit 3`
			result, err := b.Exec(ctx, providers.Command{Shell: line, Dir: b.dir, Stdout: &stdout, Stderr: &stderr})
			c.ok("a command that leaves a child", err)
			c.equal("its result", []any{3, 300003, "err"}, []any{result.ExitCode, stdout.Len(), stderr.String()})
			c.ok("RemoveAll", b.RemoveAll(c.ctx, b.path("alive")))
			// A busy machine may take longer than the moment that a child is given.
			c.eventually("the output of a child that is about to end", "late\n", func() any {
				return b.shell("(sleep 0.1; echo late) &").Stdout
			})
		},
	},
	{
		name: "OwnProcessGroup",
		rule: "A command that signals its own process group, or dies of any signal, " +
			"gets its true output and exit code.",
		why: `Scripts clean up with "kill 0", ` +
			`and limits on CPU time and file size end a program with signals past 15.`,
		needs: Strict | Shell,
		run: func(c *providerCheck) {
			b := c.box()
			exitCodes := map[string]int{
				`trap '' TERM; trap 'kill 0' EXIT; exit 3`: 3,
				`trap 'kill 0' EXIT; exit 3`:               143,
				`kill -s KILL 0`:                           137,
				`ulimit -c 0; kill -s XCPU $$`:             152,
				`exit 251`:                                 251,
			}
			for _, grace := range []time.Duration{0, time.Minute} {
				for line, code := range exitCodes {
					got := b.exec(providers.Command{Shell: "echo out; echo err >&2; " + line, GracePeriod: grace})
					c.equal(line, execResult{code, "out\n", "err\n"}, got)
				}
			}
		},
	},
	{
		name:  "OwnVariables",
		rule:  "A command's variables, PATH among them, reach it and change nothing else.",
		why:   "A provider's launcher that finds its tools by the command's PATH breaks for a virtual environment.",
		needs: Strict | Shell,
		run: func(c *providerCheck) {
			env := map[string]string{
				"PATH":   "/absent",
				"LC_ALL": "POSIX",
				"IFS":    "/",
				"dir":    "a",
				"tag":    "b",
				"code":   "c",
				"size":   "d",
			}
			const line = `read -r line; echo "$PATH" $LC_ALL $dir $tag $code $size $line`
			got := c.box().exec(providers.Command{Shell: line, Env: env, Stdin: strings.NewReader("in\n")})
			c.equal("the output", execResult{Stdout: "/absent POSIX a b c d in\n"}, got)
		},
	},
	{
		name: "HiddenLauncher",
		rule: "No process but the command's own has its text on its command line.",
		why: `"pgrep -f server.py" would say that a server runs which does not, ` +
			`and "pkill -f" would hit the launcher.`,
		needs: Strict | Shell,
		run: func(c *providerCheck) {
			b := c.box()
			word := "word-" + random.Hex(4)
			const line = `for f in /proc/[0-9]*/cmdline; do [ $f = /proc/$$/cmdline ] || cat $f; done ` +
				`>seen 2>/dev/null; true`
			got := b.exec(providers.Command{Args: []string{"sh", "-c", line, word}})
			c.equal("the result", execResult{}, got)
			c.equal("how often the text was seen", 0, strings.Count(b.read("seen"), word))
		},
	},
	{
		name: "CancelKillsEveryDescendant",
		rule: "Cancelling Exec kills descendants that have left its process group or its session, " +
			"lost their parent, or cleared their variables.",
		why:   "timeout, env -i and daemons do these things, and would go on working after Stop.",
		needs: Strict | Shell,
		run: func(c *providerCheck) {
			b := c.box()
			c.ok("Write", b.Write(c.ctx, b.path("tick"), strings.NewReader(ticker), 0o755))
			ctx, cancel := context.WithCancel(c.ctx)
			defer cancel()
			const tree = `timeout 120 env -i ./tick 1.ticks & (setsid env -i ./tick 2.ticks &) >/dev/null 2>&1
			until [ -e 1.ticks ] && [ -e 2.ticks ]; do sleep 0.05; done; echo started; exec env -i ./tick 3.ticks`
			c.is("a cancelled Exec", b.onFirstOutput(ctx, tree, cancel), context.Canceled)
			c.equal("what still runs", "", b.stillTicking())
		},
	},
	{
		name: "GracePeriod",
		rule: "With a GracePeriod, a cancelled command and its descendants get SIGTERM and time to finish, " +
			"their output arrives, and SIGKILL ends the rest.",
		why:   "A program that is stopped should be able to save its work, and must not be able to refuse.",
		needs: Strict | Shell,
		run: func(c *providerCheck) {
			b := c.box()
			c.ok("Write", b.Write(c.ctx, b.path("tick"), strings.NewReader(ticker), 0o755))
			// The outer shell dies at once, which must not cut its child's time short.
			const tidy = `sh -c 'trap "sleep 0.3; echo saved; echo saved >file; exit" TERM; ` +
				`echo started; while :; do sleep 0.05; done'; exit`
			c.equal("the output", "started\nsaved\n", b.stopGently(tidy, providers.MaxGracePeriod))
			c.equal("what it saved", "saved\n", b.read("file"))
			const stubborn = "./tick 1.ticks & until [ -e 1.ticks ]; do sleep 0.05; done; echo started; wait"
			b.stopGently(stubborn, 300*time.Millisecond)
			c.equal("what still runs", "", b.stillTicking())
			_, err := b.Exec(c.ctx, providers.Command{Shell: "true", GracePeriod: -1})
			c.refused("Exec with a negative GracePeriod", err, providers.ErrInvalid)
		},
	},
	{
		name: "CallersOwnFailureInACommand",
		rule: "A command that its context ends returns that error and its cause. " +
			"Neither that nor a failed stream is ErrUnavailable.",
		why:   "A Stop button would look like an outage, and page somebody.",
		needs: Strict | Shell,
		run: func(c *providerCheck) {
			b := c.box()
			ctx, cancel := context.WithCancelCause(c.ctx)
			defer cancel(nil)
			err := b.onFirstOutput(ctx, "echo; sleep 600", func() { cancel(errStopButton) })
			c.callersOwn("a cancelled Exec", err, context.Canceled, errStopButton)

			ctx, stop := context.WithTimeoutCause(c.ctx, 300*time.Millisecond, errStopButton)
			defer stop()
			_, err = b.Exec(ctx, providers.Command{Shell: "sleep 600"})
			c.callersOwn("an Exec past its deadline", err, context.DeadlineExceeded, errStopButton)

			broken := providerkit.WriterFunc(func([]byte) (int, error) { return 0, errSource })
			_, err = b.Exec(c.ctx, providers.Command{Shell: "echo", Stdout: broken})
			c.callersOwn("Exec with a failing Stdout", err, errSource)

			cut := providers.Command{
				Shell:       "cat >/dev/null && : >complete",
				Dir:         b.dir,
				Stdin:       failingAfter(noise(9 << 20)),
				GracePeriod: time.Minute,
			}
			c.callersOwn("Exec with a failing Stdin", errOf(b.Exec(c.ctx, cut)), errSource)
			cut.Stdin = io.MultiReader(noise(10), failWith(errCutConnection))
			c.callersOwn("Exec with a Stdin whose error wraps io.EOF", errOf(b.Exec(c.ctx, cut)), errCutConnection)
			c.equal("what a complete stdin leaves", execResult{}, b.shell("sleep 0.2; ls"))
		},
	},
}

// callersOwn requires an error that matches all of want, and does not read as an outage.
func (c *providerCheck) callersOwn(what string, err error, want ...error) {
	for _, target := range want {
		c.is(what, err, target)
	}
	c.isNot(what, err, providers.ErrUnavailable)
}

// stillTicking returns the names of the files that a ticker still writes.
func (b box) stillTicking() string {
	return b.shell("sleep 0.1; rm -f ./*.ticks; sleep 0.3; ls | grep ticks").Stdout
}

// stopGently cancels a command at its first output, and returns all of that.
func (b box) stopGently(line string, grace time.Duration) string {
	ctx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	var stdout strings.Builder
	var once sync.Once
	cancelOnOutput := providerkit.WriterFunc(func(p []byte) (int, error) {
		once.Do(cancel)
		return stdout.Write(p)
	})
	_, err := b.Exec(ctx, providers.Command{Shell: line, Dir: b.dir, GracePeriod: grace, Stdout: cancelOnOutput})
	b.is("a cancelled Exec", err, context.Canceled)
	return stdout.String()
}
