package conformance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// awkwardWords change meaning if a shell, a format or a flag parser ever sees them.
var awkwardWords = []string{
	"", " ", "two words", "it's", `"quoted"`, "line\nbreak\n", "$HOME", "$(echo x)", "`echo x`", `back\slash\`,
	"*", "; exit 9", "-n", "--", "a=b", "%s", "é😀", "~", "#", "!!", "'\\''",
}

var specEnvCase = testCase[*providerCheck]{
	name:  "SpecEnv",
	rule:  "Every command gets the spec's variables, and its own over those.",
	why:   "They hold what each command of a session needs, such as the address of a package mirror.",
	needs: Shell,
	run: func(c *providerCheck) {
		spec := c.spec()
		odd := strings.Join(awkwardWords, "")
		spec.Env = map[string]string{"FROM_SPEC": odd, "BOTH": "spec"}
		b := c.boxFrom(spec)
		const line = `printf '%s|' "$FROM_SPEC" "$BOTH"`
		got := b.exec(providers.Command{Shell: line, Env: map[string]string{"BOTH": "own"}})
		c.equal("the variables", execResult{Stdout: odd + "|own|"}, got)
		c.equal("the next command's variables", execResult{Stdout: odd + "|spec|"}, b.shell(line))
	},
}

var execCases = []testCase[*providerCheck]{
	{
		name: "InvalidCommand",
		rule: "A command that fails Validate, or whose Dir does not exist, " +
			"is refused with ErrInvalid and does not run.",
		why: "A command that runs in the wrong directory acts on the wrong files.",
		run: func(c *providerCheck) {
			b := c.box()
			for what, cmd := range map[string]providers.Command{
				"nothing to run":      {},
				"both Args and Shell": {Args: []string{"true"}, Shell: "true"},
				"a NUL":               {Args: []string{"echo", "a\x00b"}},
				"a bad variable":      {Shell: "true", Env: map[string]string{"A;B": "x"}},
				"too much text":       {Shell: strings.Repeat(" ", providers.MaxCommandSize) + "true"},
				"a missing Dir":       {Shell: "true", Dir: b.path("absent")},
			} {
				c.refused("Exec with "+what, errOf(b.Exec(c.ctx, cmd)), providers.ErrInvalid)
			}
		},
	},
	{
		name:  "Arguments",
		rule:  "Args reach the program exactly as given, and no shell interprets them.",
		why:   "Arguments hold users' file names and models' output; interpreted, they run as code.",
		needs: Shell,
		run: func(c *providerCheck) {
			b := c.box()
			words := append([]string{strings.Repeat("'", 40<<10)}, awkwardWords...)
			got := b.exec(providers.Command{Args: append([]string{"printf", `%s\000`}, words...)})
			c.equal("the arguments", append(words, ""), strings.Split(got.Stdout, "\x00"))
			c.ok("Write", b.Write(c.ctx, b.path("a=b c"), strings.NewReader("#!/bin/sh\nprintf ran"), 0o755))
			got = b.exec(providers.Command{Args: []string{"./a=b c"}})
			c.equal("a program with an odd name", execResult{Stdout: "ran"}, got)
			c.equal("a shell line", execResult{Stdout: "B\n3\n"}, b.shell("echo b | tr b B\necho $((1+2)) # comment"))
		},
	},
	{
		name:  "EnvAndDir",
		rule:  "A command gets its own variables and its directory; none of that carries over to the next.",
		why:   "Variables hold credentials that are meant for one command.",
		needs: Shell,
		run: func(c *providerCheck) {
			b := c.box()
			odd := strings.Join(awkwardWords, "")
			const line = `printf '%s|' "$OWN"; export OWN=leaked; cd /`
			got := b.exec(providers.Command{Shell: line, Env: map[string]string{"OWN": odd}})
			c.equal("the variable", execResult{Stdout: odd + "|"}, got)
			c.equal("the next command's variable", execResult{Stdout: "|"}, b.shell(line))

			b.write("it's a dir/file", "here")
			for _, dir := range []string{b.path("it's a dir"), b.Workdir() + "/" + b.path("it's a dir")} {
				got := b.exec(providers.Command{Shell: "cat file", Dir: dir})
				c.equal("a command in "+dir, execResult{Stdout: "here"}, got)
			}
			var pwd strings.Builder
			c.ok("Exec", errOf(b.Exec(c.ctx, providers.Command{Args: []string{"pwd"}, Stdout: &pwd})))
			c.equal("the default directory", b.Workdir()+"\n", pwd.String())
		},
	},
	{
		name:  "ExitCodes",
		rule:  "An exit code is a result, as a shell reports it, and the command has run exactly once.",
		why:   "A failing script is the user's business; taken for an outage it gets retried, and its effects doubled.",
		needs: Shell,
		run: func(c *providerCheck) {
			b := c.box()
			ends := map[string]int{
				"exit 0":          0,
				"exit 1":          1,
				"exit 2":          2,
				"exit 255":        255,
				"kill -s KILL $$": 137,
				"kill -s TERM $$": 143,
			}
			for end, want := range ends {
				c.equal("the exit code of "+end, want, b.shell("echo >> runs; "+end).ExitCode)
			}
			c.equal("the number of runs", len(ends), len(b.read("runs")))
			missing := b.exec(providers.Command{Args: []string{"no-such-program"}})
			c.equal("the exit code of a missing program", 127, missing.ExitCode)
		},
	},
	{
		name:  "Streams",
		rule:  "Stdin, stdout and stderr carry any bytes, exactly and apart; stdin ends, and need not be read.",
		why:   "Archives and images travel on these streams.",
		needs: Shell,
		run: func(c *providerCheck) {
			b := c.box()
			got := b.shell("echo out; printf err >&2; printf 'no newline'")
			c.equal("the streams", execResult{Stdout: "out\nno newline", Stderr: "err"}, got)
			c.equal("cat with no stdin", execResult{}, b.shell("cat"))
			data, _ := io.ReadAll(noise(20_000))
			input := "\x00\x01\x01\x01\x02\x02\x02\r\n\x04\xff" + string(data)
			got = b.exec(providers.Command{Shell: "tee copy; cat copy >&2", Stdin: strings.NewReader(input)})
			c.equal("bytes through cat", execResult{Stdout: input, Stderr: input}, got)
			got = b.exec(providers.Command{Shell: "true", Stdin: noise(1 << 20)})
			c.equal("a command that ignores its stdin", execResult{}, got)

			const size = 6 << 20
			sum := sha256.New()
			_, err := b.Exec(c.ctx, providers.Command{Args: []string{"cat"}, Stdin: noise(size), Stdout: sum})
			c.ok("Exec", err)
			c.equal("the checksum of a large stream through cat", checksum(noise(size)), sum.Sum(nil))
		},
	},
	{
		name: "StreamErrors",
		rule: "An error from Stdin or Stdout ends the command and is returned. " +
			"The command never takes a failed stdin for complete.",
		why:   "A cut upload would be unpacked as if it were whole.",
		needs: Shell,
		run: func(c *providerCheck) {
			b := c.box()
			cut := providers.Command{
				Shell: "cat >/dev/null && : > complete",
				Dir:   b.dir,
				Stdin: failingAfter(noise(1000)),
			}
			c.is("Exec with a failing Stdin", errOf(b.Exec(c.ctx, cut)), errSource)
			b.shell("sleep 0.2")
			c.is("Stat of what a complete stdin leaves", errOf(b.Stat(c.ctx, b.path("complete"))), fs.ErrNotExist)
			broken := providerkit.WriterFunc(func([]byte) (int, error) { return 0, io.ErrClosedPipe })
			_, err := b.Exec(c.ctx, providers.Command{Shell: "echo; sleep 600", Stdout: broken})
			c.is("Exec with a failing Stdout", err, io.ErrClosedPipe)
		},
	},
	{
		name:  "OutputBeforeExit",
		rule:  "Output arrives while the command runs, even part of a line, and other calls work meanwhile.",
		why:   "Users watch long commands, and output that is held back has no bound in memory.",
		needs: Shell,
		run: func(c *providerCheck) {
			b := c.box()
			ctx, cancel := context.WithTimeout(c.ctx, c.lagTimeout)
			defer cancel()
			var writeErr error
			err := b.onFirstOutput(ctx, "printf partial; until [ -e seen ]; do sleep 0.05; done", func() {
				writeErr = b.Write(ctx, b.path("seen"), strings.NewReader(""), 0o644)
			})
			c.ok("a command that waits for its first output to be seen", errors.Join(err, writeErr))
		},
	},
	{
		name: "CancelKillsTree",
		rule: "Cancelling Exec kills the command and its children, even those that ignore SIGTERM, " +
			"and no other command.",
		why:   "A cancelled turn would go on writing files, and burning money, after its lease had ended.",
		needs: Shell,
		run: func(c *providerCheck) {
			b := c.box()
			c.together(2, func(i int) {
				if i == 0 {
					got := b.shell("until [ -e done ]; do sleep 0.05; done")
					c.equal("a command beside the cancelled one", execResult{}, got)
					return
				}
				ctx, cancel := context.WithCancel(c.ctx)
				defer cancel()
				const tree = `sh -c '(trap "" TERM HUP; while :; do echo >> ticks; sleep 0.05; done) & wait' ` +
					`>/dev/null 2>&1 &
				until [ -e ticks ]; do sleep 0.05; done; echo started; wait`
				err := b.onFirstOutput(ctx, tree, cancel)
				c.is("a cancelled Exec", err, context.Canceled)
				if providers.NoEffect(err) {
					c.failf("a command that had started ended in %v, which has NoEffect set", err)
				}
				ticking := b.shell("sleep 0.1; rm ticks; sleep 0.3; [ -e ticks ] && echo yes || echo no")
				c.equal("whether a grandchild still runs", "no\n", ticking.Stdout)
				b.write("done", "")
			})
		},
	},
	{
		name:  "LostReply",
		rule:  "A command whose reply is lost is not sent again, and any error from it does not have NoEffect set.",
		why:   "It may have charged a card, or appended to a file.",
		needs: Shell | LoseReply,
		run: func(c *providerCheck) {
			b := c.box()
			c.LoseReply()
			if _, err := b.Exec(c.ctx, providers.Command{Shell: "echo >> runs", Dir: b.dir}); providers.NoEffect(err) {
				c.failf("Exec returned %v, which has NoEffect set", err)
			}
			if runs := b.shell("sleep 0.2; cat runs").Stdout; len(runs) > 1 {
				c.failf("the command ran %d times", len(runs))
			}
		},
	},
}

func (b box) onFirstOutput(ctx context.Context, line string, do func()) error {
	do = sync.OnceFunc(do)
	stdout := providerkit.WriterFunc(func(p []byte) (int, error) {
		do()
		return len(p), nil
	})
	result, err := b.Exec(ctx, providers.Command{Shell: line, Dir: b.dir, Stdout: stdout})
	if err == nil && result.ExitCode != 0 {
		return fmt.Errorf("exit code %d", result.ExitCode)
	}
	return err
}

func checksum(r io.Reader) []byte {
	sum := sha256.New()
	_, _ = io.Copy(sum, r) // a failure shows as the wrong sum
	return sum.Sum(nil)
}
