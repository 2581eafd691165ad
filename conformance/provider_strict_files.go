package conformance

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"

	"github.com/sandbind/sandbind/providers"
)

var strictFileCases = []testCase[*providerCheck]{
	{
		name: "CallersOwnFailure",
		rule: "A call that its context ends returns that error and its cause. " +
			"Neither that nor a failed reader is ErrUnavailable.",
		why:   "A user who closes a tab in the middle of an upload would count as an outage.",
		needs: Strict,
		run: func(c *providerCheck) {
			b := c.box()
			err := b.Write(c.ctx, b.path("file"), failingAfter(noise(10)), 0o644)
			c.callersOwn("Write from a failing reader", err, errSource)
			err = b.Write(c.ctx, b.path("file"), io.MultiReader(noise(1<<20), failWith(errCutConnection)), 0o644)
			c.callersOwn("Write from a reader whose error wraps io.EOF", err, errCutConnection)
			c.eventually("the directory afterwards", []string(nil), func() any { return b.names(".") })
			c.ok("Write", b.Write(c.ctx, b.path("file"), noise(1<<20), 0o644))
			ctx, cancel := context.WithCancelCause(c.ctx)
			defer cancel(nil)
			file, err := b.Open(ctx, b.path("file"))
			c.ok("Open", err)
			defer file.Close()
			cancel(errStopButton)
			calls := b.everyCall(ctx)
			calls["reading"] = errOf(io.ReadAll(file))
			calls["Inspect"] = errOf(c.Provider.Inspect(ctx, b.ID()))
			for what, err := range calls {
				c.callersOwn(what+" with a cancelled context", err, context.Canceled, errStopButton)
			}
		},
	},
	{
		name: "WriteThroughLinks",
		rule: "Write writes the target of a link, even a missing one, and keeps the link. " +
			"A loop, or a target that is no file, is ErrInvalid.",
		why: "Projects link AGENTS.md to README.md; replacing the link leaves the real file unchanged, " +
			"and nobody is told.",
		needs: Strict | Shell,
		run: func(c *providerCheck) {
			b := c.box()
			b.write("docs/real.md", "old")
			const links = `ln -s docs/real.md alias && ln -s ../alias docs/chain && ` +
				`ln -s "$PWD/docs/real.md" absolute &&
			ln -s new/target dangling && ln -s loop loop && ln -s docs folder && mkfifo pipe && ln -s pipe topipe`
			c.equal("making links", execResult{}, b.shell(links))
			for _, link := range []string{"alias", "docs/chain", "absolute", "folder/chain"} {
				b.write(link, link)
				got := []string{b.read("docs/real.md"), b.read(link)}
				c.equal("the target of "+link+", and the link", []string{link, link}, got)
			}
			b.write("dangling", "made")
			c.equal("the target of a dangling link", "made", b.read("new/target"))
			for _, name := range []string{"loop", "folder", "pipe", "topipe", strings.Repeat("n", 256)} {
				err := b.Write(c.ctx, b.path(name), strings.NewReader("x"), 0o644)
				c.is("Write of "+name, err, providers.ErrInvalid)
			}
			files := b.shell("find . -type f | sort")
			c.equal("the regular files", execResult{Stdout: "./docs/real.md\n./new/target\n"}, files)
		},
	},
	{
		name: "ReadOnlyFolders",
		rule: "A Write that is forbidden is fs.ErrPermission, and leaves nothing. " +
			"RemoveAll removes a tree with read-only folders.",
		why:   "Go's module cache is such a tree, and a refusal that reads as an outage is retried for ever.",
		needs: Strict | Shell,
		run: func(c *providerCheck) {
			b := c.box()
			b.write("cache/module/file", "x")
			c.equal("chmod", execResult{}, b.shell("chmod 555 cache/module cache"))
			want := []string{"file", "new"} // root may write there
			if err := b.Write(c.ctx, b.path("cache/module/new"), strings.NewReader("x"), 0o644); err != nil {
				c.is("Write in a read-only folder", err, fs.ErrPermission)
				want = want[:1]
			}
			c.equal("the folder afterwards", want, b.names("cache/module"))
			c.ok("RemoveAll", b.RemoveAll(c.ctx, b.path("cache")))
			c.equal("what is left", []string(nil), b.names("."))

			system := "/usr/" + b.dir
			switch err := b.Write(c.ctx, system, strings.NewReader("x"), 0o644); {
			case err == nil:
				c.ok("RemoveAll", b.RemoveAll(c.ctx, system))
			case !errors.Is(err, providers.ErrInvalid): // for a path outside Workdir
				c.is("Write in /usr", err, fs.ErrPermission)
			}
		},
	},
	{
		name:  "NamesThatAreNotText",
		rule:  "ReadDir lists a name that is not UTF-8 with U+FFFD for each bad byte, beside the others.",
		why:   "One file from an old archive would hide all the rest.",
		needs: Strict | Shell,
		run: func(c *providerCheck) {
			b := c.box()
			b.write("a b\nc", "text")
			c.equal("making a file", execResult{}, b.shell(`mkdir dir; : >"$(printf 'caf\351')"`))
			infos, err := b.ReadDir(c.ctx, b.dir)
			c.ok("ReadDir", err)
			c.equal("the names", []string{"a b\nc", "caf\ufffd", "dir"}, b.names("."))
			file, err := b.Stat(c.ctx, b.path("a b\nc"))
			c.ok("Stat", err)
			want := []any{file.Size, file.Mode, file.ModTime.Unix(), true}
			got := []any{infos[0].Size, infos[0].Mode, infos[0].ModTime.Unix(), infos[2].Mode.IsDir()}
			c.equal("what is told of them", want, got)
		},
	},
}
