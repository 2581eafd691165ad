package toolkit_test

import (
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/toolkit"
)

func TestSearch(t *testing.T) {
	on(t, []string{"local", "daytona"}, toolkit.Config{MaxOutput: 1024}, func(h *host) {
		for name, content := range map[string]string{
			".gitignore": "*.log\r\nbuild/\r\n", "a.py": "one\n# TODO: a\nthree\n", "src/b.ts": "todo\r\n", "src/.env": "TODO",
			"x.log": "TODO log", "build/c.py": "TODO built", "node_modules/d.js": "TODO dep", "binary": "TODO\x00 hidden",
			"wide.csv": "\xff\xfeM\x00\xfc\x00\r\x00\n\x00", "old.csv": "x\rM\xfc\r", "min.js": strings.Repeat("é", 9999) + "needle;",
		} {
			h.put(name, content)
		}
		search := func(a args) string { return h.call("search", a).Text }
		const ignored = "\n[Ignored by git, and searched only with include_ignored: \"build\""
		const notUTF8 = "\n[Not UTF-8, so only ASCII can match unless you set encoding: \"old.csv\".]"
		Equal(
			h,
			"lines",
			search(args{"pattern": "TODO"}),
			"a.py:2:# TODO: a\nsrc/.env:1:TODO"+ignored+" and 1 more.]"+notUTF8,
		)
		Equal(h, "files", search(args{"glob": "*.{py,ts}"}), "a.py\nsrc/b.ts"+ignored+".]")
		Equal(
			h,
			"both",
			search(args{"pattern": "^TODO$", "glob": "src/*.ts", "ignore_case": true}),
			"src/b.ts:1:todo"+ignored+".]",
		)
		Equal(h, "in a folder", search(args{"glob": "src/*.ts", "path": "src"}), "src/b.ts")
		Equal(
			h,
			"in a file",
			search(args{"pattern": "TODO", "path": "a.py", "context": 1}),
			"a.py-1-one\na.py:2:# TODO: a\na.py-3-three",
		)
		Equal(
			h,
			"an ignored folder by name",
			search(args{"pattern": "TODO", "path": "build"}),
			"build/c.py:1:TODO built",
		)
		Contains(h, search(args{"pattern": "TODO ", "include_ignored": true}), "built", "dep", "log")
		Contains(h, search(args{"pattern": "hidden"}), "No matches", `"node_modules"`, `passed over: "binary"`)
		Equal(
			h,
			"other encodings",
			search(args{"pattern": "Mü$", "glob": "*.csv", "encoding": "cp1252"}),
			"old.csv:2:Mü\nwide.csv:1:Mü"+ignored+".]",
		)
		Contains(h, search(args{"pattern": "needle"}), "min.js:1:…éé", "éneedle;")

		h.put("src/[id]/page.tsx", "")
		Equal(h, "a negated glob", search(args{"glob": "!*.ts", "path": "src"}), "src/.env\nsrc/[id]/page.tsx")
		Equal(h, "brackets in a name", search(args{"glob": "[id]/", "path": "src"}), "src/[id]/page.tsx")
		Contains(h, search(args{"pattern": "TODO", "glob": "*.py,*.ts"}), "the glob picks no file")
		h.refused(h.call("write_file", args{"path": "~/notes", "content": ""}), "only the shell knows ~")

		h.shell("seq 1000 >numbers; mkfifo pipe; ln -s . loop")
		Contains(h, search(args{"pattern": `^\d`}), "numbers:1:1\n", "There is more")
		h.refused(h.call("search", nil), "Give a pattern")
		h.refused(h.call("search", args{"pattern": "(?<=a)b"}), "no lookaround")
		h.refused(h.call("search", args{"glob": "[a"}), "not valid")
		h.refused(h.call("search", args{"pattern": "a", "path": "pipe"}), "special")
	})
}
