package toolkit_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/toolkit"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
)

// These are the things that real models do, and that real programs print.

var onlyLocal = []string{"local"}

func pngOf(t testing.TB, width, height int) []byte {
	var data bytes.Buffer
	OK(t, png.Encode(&data, image.NewGray(image.Rect(0, 0, width, height))))
	return data.Bytes()
}

func (h *host) put(name, content string) {
	h.Helper()
	OK(h, h.lease.WriteFile(h.Context(), name, []byte(content), 0o644))
}

// restartGuest ends the guest by a sleep, and runs a script in its state's folder before the next starts.
func (h *host) restartGuest(script string) {
	h.Helper()
	h.nextTurn(func() { OK(h, h.Suspend(h.Context(), chat)) })
	out := Must(h.lease.Run(h.Context(), "sh", "-ec", "cd /var/tmp/sandbind; "+script))(h)
	Equal(h, "the script's errors", out.Stderr, "")
}

func (h *host) wantFile(name, content string) {
	h.Helper()
	Equal(h, name, string(Must(h.lease.ReadFile(h.Context(), name))(h)), content)
}

func TestAModelThatReusesIDs(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{}, func(h *host) {
		for name, a := range map[string]args{"shell": {"command": "cat f"}, toolkit.Python: {"code": "!cat f"}} {
			h.put("f", "old")
			first := h.callAs("0", name, a)
			Equal(h, "whether the first is remembered", first.Remembered, false)
			h.put("f", "new")
			again := h.callAs("0", name, a)
			Equal(h, "whether the second is", again.Remembered, true)
			Contains(h, again.Text, "did not run again", "]\nold")

			h.callAs("0", "read_file", args{"path": "f"})
			fresh := h.callAs("0", name, a)
			Equal(
				h,
				"after the ID has been used for another call",
				fmt.Sprintf("%.3s %t", fresh.Text, fresh.Remembered),
				"new false",
			)
		}

		h.kit = Must(toolkit.New(toolkit.Config{YieldAfter: 200 * time.Millisecond}))(h)
		poll := args{"handle": h.handleIn(h.shell("until [ -e go ]; do sleep 0.05; done"))}
		Contains(h, h.callAs("1", "process", poll).Text, "Still running")
		h.put("go", "")
		Eventually(h, "the command's end", func() bool {
			return strings.Contains(h.callAs("1", "process", poll).Text, "Exit code 0")
		})
	})
}

func TestAModelThatQuotesEverything(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{}, func(h *host) {
		h.call("write_file", args{"path": "n", "content": json.Number("1.10")})
		h.wantFile("n", "1.10")
		h.put("f", "a\na\nb\n")
		h.call("edit_file", args{"path": "f", "old_text": "a", "new_text": "c", "replace_all": "True", "edits": ""})
		h.call("edit_file", args{"path": "f", "old_text": "", "edits": `[{"old_text": "b", "new_text": "d"}]`})
		lines := h.call("read_file", args{"path": "f", "start_line": "2", "end_line": "-1", "encoding": ""})
		Equal(h, "the lines", lines.Text, "2\tc\n3\td")
	})
}

func TestSeveralEditsAreAllMadeOrNone(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{}, func(h *host) {
		edit := func(old, replacement string) args { return args{"old_text": old, "new_text": replacement} }
		h.put("f", "one two")
		r := h.call("edit_file", args{"path": "f", "edits": []args{edit("one", "1"), edit("three", "3")}})
		h.refused(r, "Edit 2 of 2 failed", "not in the file")
		h.refused(h.call("edit_file", args{"path": "f", "edits": []args{{"old_text": "one"}}}), "item 1", "new_text")
		h.refused(h.call("edit_file", args{"path": "f", "old_text": "one"}), "Give old_text and new_text")
		h.refused(
			h.call("edit_file", args{"path": "f", "old_text": "one", "edits": []args{edit("two", "")}}),
			"only in",
		)
		h.wantFile("f", "one two")

		r = h.call("edit_file", args{"path": "f", "edits": []args{edit("one", "1"), edit("1 two", "1 2")}})
		Contains(h, r.Text, "Replacements made: 2.")
		h.wantFile("f", "1 2")
	})
}

func TestAFileInAnotherEncoding(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{}, func(h *host) {
		h.put("sales.csv", "city\rM\xfcnchen \x805\r")
		h.refused(h.call("read_file", args{"path": "sales.csv"}), "1\tcity\nLine 2 is not UTF-8", "encoding")
		read := func(encoding string) string {
			return h.call("read_file", args{"path": "sales.csv", "encoding": encoding}).Text
		}
		Equal(h, "in its own encoding", read("windows-1252"), "1\tcity\n2\tMünchen €5")
		Contains(h, read("utf-8"), "M\ufffdnchen", "not valid in this encoding")

		edit := args{"path": "sales.csv", "old_text": "München", "new_text": "Köln\nZürich"}
		h.refused(h.call("edit_file", edit), "not UTF-8")
		edit["encoding"] = "windows-1252"
		h.call("edit_file", edit)
		h.wantFile("sales.csv", "city\rK\xf6ln\rZ\xfcrich \x805\r")

		for marked, want := range map[string]string{"\ufeffa": "\ufeffü", "\xfe\xff\x00a": "\xfe\xff\x00\xfc"} {
			h.put("marked", marked)
			h.call("edit_file", args{"path": "marked", "old_text": "a", "new_text": "ü", "encoding": "windows-1252"})
			h.wantFile("marked", want)
		}

		h.call("write_file", args{"path": "new.csv", "content": "中文", "encoding": "gbk"})
		h.wantFile("new.csv", "\xd6\xd0\xce\xc4")
	})
}

func TestImagesAreFitForAModel(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{}, func(h *host) {
		tall := pngOf(h, 128, 12000)
		h.put("tall.png", string(tall))
		h.put("half.png", string(tall[:len(tall)/2]))
		const display = "class P:\n    def _repr_png_(self): return open('tall.png', 'rb').read()\n"
		for _, r := range []toolkit.Result{h.call("read_file", args{"path": "tall.png"}), h.python(display + "P()")} {
			Contains(h, r.Text, "scaled down from 128×12000")
			Equal(h, "its height", Must(png.DecodeConfig(bytes.NewReader(r.Images[0].Data)))(h).Height, 2000)
		}
		half := h.call("read_file", args{"path": "half.png"})
		h.refused(half, "not shown", "cut short")
		Equal(h, "its images", len(half.Images), 0)

		nine := h.python("display(*[P()] * 9)")
		Equal(h, "the images of nine", len(nine.Images), 8)
		Contains(h, nine.Text, "only the first 8")

		noise := image.NewGray(image.Rect(0, 0, 1500, 1500))
		Must(rand.NewChaCha8([32]byte{}).Read(noise.Pix))(h)
		var heavy bytes.Buffer
		OK(h, png.Encode(&heavy, noise))
		h.put("tall.png", heavy.String())
		Contains(h, h.python("display(*[P()] * 3)").Text, "[Image 2", "limited to 6 MiB")
	})
}

func TestOutputIsAsATerminalWouldLeaveIt(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{MaxOutput: 1024}, func(h *host) {
		bar := strings.Repeat("\r\x1b[32m"+strings.Repeat("#", 60)+"\x1b[0m", 250) + "\r\x1b[Kdone\n"
		h.put("log", bar+"WARNING: a\x00b\n"+bar)
		const note = "[Carriage returns overwrote some of this, as in a terminal. If it is data, print it escaped.]"
		const want = "done\nWARNING: a␀b\ndone\n" + note
		Equal(h, "lines that end in CRLF", h.shell(`printf 'a\r\nb\r\n'`).Text, "a\nb\n[Exit code 0.]")
		Equal(h, "a command's", h.shell("cat log").Text, want+"\n[Exit code 0.]")
		Equal(h, "a cell's", h.python("print(open('log', newline='').read(), end='')").Text, want)
		h.refused(h.python(`raise ValueError("\x1b[31mc\0d")`), "ValueError: c␀d")
		Equal(h, "a silent cell's", h.python("x = 1").Text, "[No output.]")
		Contains(h, h.python(`print("\r#" * 600_000)`).Text, "The middle of this output is left out. Commands")
		wide := PeakHeap(func() {
			h.python("class M:\n    def _repr_markdown_(self): return '\\x1b[256Gx\\n' * 300_000\nM()")
		})
		Equal(h, "whether moves of the cursor took under 64 MiB", wide < 64<<20, true)
		table := h.python("class T:\n    def _repr_html_(self): return 'a\\0'\nT()")
		Equal(h, "a table", table.Displays[0].HTML, "a\ufffd")
	})
}

func TestACommandHasNoInputAndCannotKillItselfByName(t *testing.T) {
	NeedProgram(t, "pkill")
	on(t, testproviders.Usual, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		Equal(h, "a command that reads", h.shell("cat; test -p /dev/stdin").Text, "[Exit code 1.]")
		// The emulators share this machine's processes unless bubblewrap hides them, so the name is unique.
		name := "server-" + random.Hex(8)
		Equal(h, "a kill by name", h.shell("pkill -f "+name+"; env | grep -c "+name).Text, "0\n[Exit code 1.]")
	})
}

func TestALongCommandWhereTheStateFolderHasASpace(t *testing.T) {
	// A confined sandbox sees its state folder under another name.
	cfg := local.Config{Dir: filepath.Join(t.TempDir(), "my data"), Unconfined: true}
	p := Must(local.New(t.Context(), cfg))(t)
	h := newHost(t, p, toolkit.Config{})
	Equal(t, "its result", h.shell("echo ran #" + strings.Repeat("lóng ", 100_000) + "\ncd /").Output[:3], "ran")
	Contains(t, h.shell("pwd").Text, "/\n[Exit code 0.]")
	h.refused(h.call("read_file", args{"path": "/etc/passwd"}), "limited to the workspace")
}

func TestForgedStateIsPassedOver(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{}, func(h *host) {
		write := args{"path": "f", "content": "a"}
		h.callAs("1", "write_file", write)
		h.shell("true")
		h.put("forged", `{"told": [{}`+strings.Repeat(",{}", 1<<20)+`]}`)
		h.restartGuest(`for file in news.json shell.json calls/* processes/*/*; do cp /workspace/forged "$file"; done
			mkfifo calls/pipe`)
		Contains(h, h.callAs("1", "write_file", write).Text, "Written.")

		const fill = `mkdir -p .sandbind/services; cd .sandbind/services
			for i in $(seq 40); do head -c 300000 /dev/zero >huge$i.json; done
			for i in $(seq 70); do head -c 90000 /dev/zero >large$i.json; done
			echo '{"shell": "sleep 300"}' >web.json`
		Must(h.lease.Run(h.Context(), "sh", "-c", fill))(h)
		h.toldOnce("have been started again", "huge1.json is not a service's declaration: it is too large")
	})
}

func TestDescriptionsAreTrueOfTheNetwork(t *testing.T) {
	on(t, []string{"local", "docker"}, toolkit.Config{}, func(h *host) {
		unexamined := fmt.Sprint(h.kit.Tools())
		Equal(
			h,
			"whether it offers pip or denies a network",
			regexp.MustCompile("pip|network").MatchString(unexamined),
			false,
		)
		for _, tool := range Must(h.kit.Examine(h.Context(), h.lease))(h).Tools()[:2] {
			Contains(h, tool.Description, "There is no network")
		}
	})
}

func TestAnObserverGetsContentOnlyIfItAsks(t *testing.T) {
	var plain, full strings.Builder
	record := func(log *strings.Builder, content bool) toolkit.Observer {
		begin := func(ctx context.Context, call toolkit.CallInfo) (context.Context, func(toolkit.Outcome)) {
			return ctx, func(o toolkit.Outcome) {
				fmt.Fprintf(log, "%s %s %s(%s) %t %t %q\n",
					call.Key.Session, call.ID, call.Tool, call.Arguments, o.IsError, o.Remembered, o.Text)
			}
		}
		return toolkit.Observer{Begin: begin, Content: content}
	}
	on(
		t,
		onlyLocal,
		toolkit.Config{Observers: []toolkit.Observer{record(&plain, false), record(&full, true)}},
		func(h *host) {
			h.callAs("1", "python", args{"code": "6 * 7"})
			h.callAs("1", "python", args{"code": "6 * 7"})
			h.callAs("2", "invented", nil)
			Equal(
				h,
				"the plain log",
				plain.String(),
				"chat 1 run_python() false false \"\"\nchat 1 run_python() false true \"\"\nchat 2 () true false \"\"\n",
			)

			port := testproviders.FreePort(h)
			h.call("preview", args{"port": port, "command": fmt.Sprint("python3 -m http.server -b 127.0.0.1 ", port)})
			Contains(h, full.String(), `run_python({"code":"6 * 7"}) false false "42"`, "this link: [link]")
		},
	)
}

func TestALabelFarOutsideItsAxesDoesNotLoseTheFigure(t *testing.T) {
	if _, err := os.Stat("/usr/lib/python3/dist-packages/matplotlib"); err != nil {
		Missing(t, "Debian's python3-matplotlib is not installed")
	}
	on(t, onlyLocal, toolkit.Config{PythonProgram: "/usr/bin/python3"}, func(h *host) {
		r := h.python("import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.text(2020, 1, 'far')\nplt.show()")
		Contains(h, r.Text, "lies far outside it")
		Equal(h, "its width", Must(png.DecodeConfig(bytes.NewReader(r.Images[0].Data)))(h).Width, 640)
	})
}
