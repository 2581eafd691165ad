package conformance

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

var fileCases = []testCase[*providerCheck]{
	{
		name: "Files",
		rule: "Write, Open, Stat, ReadDir, MkdirAll and RemoveAll agree with each other, " +
			"by relative and by absolute path.",
		why: "These are how users' documents go in and their results come out.",
		run: func(c *providerCheck) {
			b := c.box()
			b.write("new/parents/b", "a longer text, to be replaced")
			b.write("new/parents/b", "\x00\xff\r\n")
			b.write("new/parents/a", "")
			for range 2 {
				c.ok("MkdirAll", b.MkdirAll(c.ctx, b.Workdir()+"/"+b.path("new/parents/c/d")))
			}
			c.equal("a replaced file", "\x00\xff\r\n", b.read("new/parents/b"))
			c.equal("an empty file", "", b.read("new/parents/a"))
			c.equal("an empty directory", []string(nil), b.names("new/parents/c/d"))
			infos, err := b.ReadDir(c.ctx, b.path("new/parents"))
			c.ok("ReadDir", err)
			file, err := b.Stat(c.ctx, b.Workdir()+"/"+b.path("new/parents/b"))
			c.ok("Stat", err)
			var got []string
			for _, info := range append(infos, file) {
				if info.Mode.IsDir() {
					got = append(got, info.Name+"/")
				} else {
					got = append(got, fmt.Sprintf("%s %v %d", info.Name, info.Mode, info.Size))
				}
				if info.ModTime.IsZero() {
					c.failf("%s has no ModTime", info.Name)
				}
			}
			c.equal("ReadDir, then Stat", []string{"a -rw-r--r-- 0", "b -rw-r--r-- 4", "c/", "b -rw-r--r-- 4"}, got)
			for _, name := range []string{"new/parents/a", "new/parents", "new/parents"} {
				c.ok("RemoveAll of "+name, b.RemoveAll(c.ctx, b.path(name)))
			}
			c.equal("what is left", []string(nil), b.names("new"))
		},
	},
	{
		name: "MissingFile",
		rule: "A missing file is fs.ErrNotExist, and never ErrNotFound or ErrNotRunning.",
		why:  "A typo in a path must not make the sandbox look lost.",
		run: func(c *providerCheck) {
			b := c.box()
			for _, name := range []string{b.path("absent"), b.path("absent/sandbox not found")} {
				errs := map[string]error{
					"Open":    errOf(b.Open(c.ctx, name)),
					"Stat":    errOf(b.Stat(c.ctx, name)),
					"ReadDir": errOf(b.ReadDir(c.ctx, name)),
				}
				for what, err := range errs {
					c.is(what+" of a missing path", err, fs.ErrNotExist)
					c.isNot(what+" of a missing path", err, providers.ErrNotFound, providers.ErrNotRunning)
				}
			}
		},
	},
	{
		name: "InvalidPaths",
		rule: "An empty path, a directory where a file is needed, and removing the workspace itself are ErrInvalid, " +
			"and change nothing.",
		why: "On one service, removing the empty path deletes the home directory.",
		run: func(c *providerCheck) {
			b := c.box()
			b.write("dir/file", "kept")
			for _, name := range []string{"", "a\x00b", b.path("dir")} {
				c.is(fmt.Sprintf("Open of %q", name), errOf(b.Open(c.ctx, name)), providers.ErrInvalid)
				err := b.Write(c.ctx, name, strings.NewReader("x"), 0o644)
				c.is(fmt.Sprintf("Write of %q", name), err, providers.ErrInvalid)
			}
			for _, name := range []string{"", ".", b.dir + "/..", b.Workdir(), b.Workdir() + "/"} {
				c.is(fmt.Sprintf("RemoveAll of %q", name), b.RemoveAll(c.ctx, name), providers.ErrInvalid)
			}
			c.isNot("MkdirAll of a file", b.MkdirAll(c.ctx, b.path("dir/file")))
			c.isNot("ReadDir of a file", errOf(b.ReadDir(c.ctx, b.path("dir/file"))))
			c.equal("the directory afterwards", []string{"file"}, b.names("dir"))
			c.equal("the file afterwards", "kept", b.read("dir/file"))
		},
	},
	{
		name: "Modes",
		rule: "Write gives a file exactly the permission bits asked for, whether it is new or replaced.",
		why:  "Scripts must be executable, and credentials private.",
		run: func(c *providerCheck) {
			b := c.box()
			for _, mode := range []fs.FileMode{0o600, 0o777, 0o444, 0o644} {
				c.ok("Write", b.Write(c.ctx, b.path("file"), strings.NewReader("x"), mode))
				info, err := b.Stat(c.ctx, b.path("file"))
				c.ok("Stat", err)
				c.equal("the mode", mode.String(), info.Mode.String())
			}
		},
	},
	{
		name: "OddNames",
		rule: "A file's name may hold any UTF-8 but NUL and the slash, and is kept exactly.",
		why:  "Users name their uploads, and a name that is interpreted is an injection.",
		run: func(c *providerCheck) {
			b := c.box()
			longest := strings.Repeat("n", cmp.Or(c.harness.MaxNameLength, 255))
			names := []string{"a", "A", "a ", " a", "%41", "a+b", "a&b=c", "?", "a\r\nb", "a\u0301", longest}
			names = append(names, awkwardWords[1:]...)
			for _, name := range names {
				b.write(name, name)
			}
			c.equal("the names", slices.Sorted(slices.Values(names)), b.names("."))
			for _, name := range names {
				c.equal(fmt.Sprintf("the file %q", name), name, b.read(name))
				c.ok("RemoveAll", b.RemoveAll(c.ctx, b.path(name)))
			}
			c.equal("what is left", []string(nil), b.names("."))
		},
	},
	{
		name: "AtomicWrite",
		rule: "A Write that fails, or is cancelled, leaves the old file whole and nothing beside it; until it ends, " +
			"readers see the old file.",
		why: "A cut upload would destroy the document that it was to replace.",
		run: func(c *providerCheck) {
			b := c.box()
			b.write("file", "old")
			err := b.Write(c.ctx, b.path("file"), failingAfter(noise(1<<20)), 0o644)
			c.is("Write from a failing reader", err, errSource)
			err = b.Write(c.ctx, b.path("new"), failingAfter(noise(10)), 0o644)
			c.is("Write from a failing reader", err, errSource)
			c.equal("the file after a failed Write", "old", b.read("file"))

			ctx, cancel := context.WithCancel(c.ctx)
			defer cancel()
			halfway := make(chan struct{})
			c.together(2, func(i int) {
				if i == 0 {
					stall := providerkit.ReaderFunc(func([]byte) (int, error) {
						close(halfway)
						<-ctx.Done()
						return 0, io.EOF
					})
					content := io.MultiReader(noise(1<<20), stall, noise(1<<20))
					c.is("a cancelled Write", b.Write(ctx, b.path("file"), content, 0o644), context.Canceled)
					return
				}
				select {
				case <-halfway:
				case <-ctx.Done():
				}
				c.equal("the file during a Write", "old", b.read("file"))
				cancel()
			})
			c.equal("the file after a cancelled Write", "old", b.read("file"))
			c.eventually("the directory afterwards", []string{"file"}, func() any { return b.names(".") })
		},
	},
	{
		name: "LargeFile",
		rule: "A large file streams both ways unchanged, and a download that is cut ends in an error, never in io.EOF.",
		why:  "A short file that looks whole is a silent loss.",
		run: func(c *providerCheck) {
			const size = 24 << 20
			b := c.box()
			c.ok("Write", b.Write(c.ctx, b.path("large"), noise(size), 0o644))
			f, err := b.Open(c.ctx, b.path("large"))
			c.ok("Open", err)
			c.equal("the checksum", checksum(noise(size)), checksum(f))
			c.ok("Close", f.Close())

			ctx, cancel := context.WithCancel(c.ctx)
			defer cancel()
			deleteSandbox := func() { c.ok("Delete", c.Provider.Delete(c.ctx, b.ID())) }
			for _, cut := range []func(){cancel, deleteSandbox} {
				f, err := b.Open(ctx, b.path("large"))
				c.ok("Open", err)
				c.ok("reading", errOf(io.CopyN(io.Discard, f, 1000)))
				cut()
				n, err := io.Copy(io.Discard, f)
				_ = f.Close()
				if err == nil && n != size-1000 {
					c.failf("a cut download ended cleanly after %d of %d bytes", n+1000, size)
				}
				ctx = c.ctx
			}
		},
	},
	{
		name: "FilesAndCommands",
		rule: "Commands and file calls see the same files. Stat and Open follow a symbolic link, " +
			"and RemoveAll removes only the link.",
		why:   "An upload is for a command to read, and a chart that it draws is for the user to download.",
		needs: Shell,
		run: func(c *providerCheck) {
			b := c.box()
			b.write("dir/in", "text")
			const line = "echo more >> dir/in && cp dir/in dir/out && " +
				"ln -s dir/out link && ln -s dir dirlink && ln -s nowhere dangling"
			c.equal("a command", execResult{}, b.shell(line))
			c.equal("a file through a link", "textmore\n", b.read("link"))
			info, err := b.Stat(c.ctx, b.path("link"))
			c.ok("Stat", err)
			c.equal("the type and size through a link", []any{true, int64(9)}, []any{info.Mode.IsRegular(), info.Size})
			c.is("Stat of a dangling link", errOf(b.Stat(c.ctx, b.path("dangling"))), fs.ErrNotExist)
			for _, name := range []string{"link", "dirlink", "dangling"} {
				c.ok("RemoveAll of "+name, b.RemoveAll(c.ctx, b.path(name)))
			}
			c.equal("what is left", execResult{Stdout: "dir\nin\nout\n"}, b.shell("ls -A; ls -A dir"))
		},
	},
}
