package toolkit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/preview"
	"github.com/sandbind/sandbind/workspace"
)

var chat = binding.Key{Tenant: "acme", Session: "chat"}

type args = map[string]any

// host is a backend with one conversation.
type host struct {
	testing.TB
	*lifecycle.Manager
	kit      *toolkit.Kit
	backups  workspace.Backups
	provider providers.Provider
	lease    *lifecycle.Lease
}

func newHost(t testing.TB, p providers.Provider, cfg toolkit.Config) *host {
	NeedProgram(t, "/usr/bin/python3")
	NeedGNUTools(t)
	managed := lifecycle.Config{
		Namespace:    "test",
		Logger:       slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{{Name: "here", Provider: p}},
	}
	backups := workspace.Backups{Storage: workspace.Memory()}
	backups.Attach(&managed)
	h := &host{
		TB:       t,
		Manager:  Must(lifecycle.New(t.Context(), memstore.New(), managed))(t),
		backups:  backups,
		provider: p,
	}
	t.Cleanup(func() { OK(t, h.Close(context.Background())) })
	cfg.Previews = Must(preview.New(h.Manager, preview.Config{URL: "http://localhost"}))(t)
	h.kit = Must(toolkit.New(cfg))(t)
	h.nextTurn(func() {})
	return h
}

func on(t *testing.T, names []string, cfg toolkit.Config, test func(*host)) {
	testproviders.On(t, names, func(t *testing.T, p providers.Provider) { test(newHost(t, p, cfg)) })
}

func (h *host) nextTurn(between func()) {
	h.lease.Release()
	between()
	h.lease = Must(h.Acquire(h.Context(), chat))(h)
}

func request(id, name string, a args) toolkit.Call {
	encoded, _ := json.Marshal(a)
	return toolkit.Call{ID: id, Name: name, Arguments: encoded}
}

func (h *host) callAs(id, name string, a args) toolkit.Result {
	h.Helper()
	return Must(h.kit.Call(h.Context(), h.lease, request(id, name, a)))(h)
}

func (h *host) call(name string, a args) toolkit.Result {
	h.Helper()
	return h.callAs("", name, a)
}
func (h *host) python(code string) toolkit.Result {
	h.Helper()
	return h.call("python", args{"code": code})
}
func (h *host) shell(command string) toolkit.Result {
	h.Helper()
	return h.call("shell", args{"command": command})
}

func (h *host) refused(r toolkit.Result, mentions ...string) {
	h.Helper()
	Equal(h, "whether this is an error: "+r.Text, r.IsError, true)
	Contains(h, r.Text, mentions...)
}

func (h *host) handleIn(r toolkit.Result) string {
	h.Helper()
	Contains(h, r.Text, "Still running")
	return regexp.MustCompile(`shell-\S+`).FindString(r.Text)
}

// until polls a command, and returns all that was said until that has the text.
func (h *host) until(r toolkit.Result, text string) (said string, last toolkit.Result) {
	h.Helper()
	for said = r.Text; !strings.Contains(said, text); said += r.Text {
		r = h.call("process", args{"handle": h.handleIn(r)})
	}
	return said, r
}

func TestEachToolOnEveryProvider(t *testing.T) {
	on(t, testproviders.Real, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		const name = "my dir/é $(x).txt"
		Equal(
			h,
			"write",
			h.call("write_file", args{"path": name, "content": "one\ntwo\n"}).Text,
			"Written.\n[Files made or changed: \"my dir/é $(x).txt\" (8 bytes)]",
		)
		h.call("edit_file", args{"path": name, "old_text": "two", "new_text": "2"})
		Equal(h, "read", h.call("read_file", args{"path": name, "start_line": 2, "end_line": nil}).Text, "2\t2")
		r := h.shell("cat my*/*; echo oops >&2; cp -p my*/* copy; exit 3")
		Equal(
			h,
			"shell",
			fmt.Sprint(r.Text, r.IsError, r.Files),
			"one\n2\noops\n[Exit code 3.]\n[Files made or changed: \"copy\" (6 bytes)]false [{copy 6}]",
		)
		Equal(h, "python", h.python("x = open('copy').read()\nprint('hi')\nx").Text, "hi\n'one\\n2\\n'")
		listing := h.call("list_files", nil).Text
		Contains(h, listing, "copy\t6\nmy dir/\nmy dir/é $(x).txt\t6")
		Equal(h, "our folder in "+listing, strings.Contains(listing, ".sandbind"), false)
		for path, says := range map[string]string{"absent": "does not exist", "my dir": "folder", "copy/below": "below", "": "cannot be used", "a\x00b": "cannot be used"} {
			h.refused(h.call("read_file", args{"path": path}), says)
		}
		for _, path := range []string{"my dir", "copy/below", "/usr/x"} {
			h.refused(h.call("write_file", args{"path": path, "content": ""}))
		}
		h.refused(h.call("list_files", args{"path": "copy"}))
	})
}

func TestBadArgumentsTellTheModelWhatToDo(t *testing.T) {
	on(t, []string{"local"}, toolkit.Config{}, func(h *host) {
		for _, c := range [][3]string{
			{"bash", `{}`, "The tools are: run_python, shell,"}, {"python", `{"code": "x"`, "not a JSON object"}, {"python", `["x"]`, "python takes: code (string, required)."},
			{"python", ``, `"code" is missing`}, {"shell", `{"cmd": "ls"}`, `no argument "cmd"`}, {"read_file", `{"path": "a", "start_line": "1.5"}`, "wrong type"},
			{"read_file", `{"path": "a", "start_line": 3, "end_line": 2}`, "before start_line"}, {"shell", `{"command": "a\u0000"}`, "NUL"},
			{"process", `{"handle": "sandbind-python", "stop": true}`, "not a handle"}, {"list_files", `{"depth": 11}`, "1 to 10"}, {"preview", `{"port": 49983}`, "Choose another"},
			{"python", `{"code": "` + strings.Repeat("#", 3<<20) + `"}`, "in parts"}, {"python", `{"code": "` + strings.Repeat("#", 3<<19) + `"}`, "over the limit"},
		} {
			call := toolkit.Call{Name: c[0], Arguments: []byte(c[1])}
			h.refused(Must(h.kit.Call(h.Context(), h.lease, call))(h), c[2])
		}
		h.refused(h.python("1 / 0"), "1 / 0", "ZeroDivisionError")
		h.lease.Release()
		Is(h, Err(h.kit.Call(h.Context(), h.lease, request("", "list_files", nil))), lifecycle.ErrLeaseEnded)
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	on(t, []string{"local"}, toolkit.Config{MaxOutput: 1024, YieldAfter: time.Minute}, func(h *host) {
		h.shell(
			`printf 'a\r\nb\351\r\nb\r\n' >dos; chmod 755 dos; seq 1000 >long; printf %2000s >wide; echo >>wide; echo end >>wide
			printf 'a\0' >binary; echo 'GIF89a is a format' >note; mkfifo pipe; : >empty; mkdir many; (cd many; touch $(seq 300))`,
		)
		h.put("picture", string(pngOf(h, 1, 1)))
		editDOS := func(old, replacement string) toolkit.Result {
			edit := args{"path": "dos", "old_text": old, "new_text": replacement, "encoding": "latin1"}
			return h.call("edit_file", edit)
		}
		h.refused(editDOS("b", ""), "2 times")
		h.refused(editDOS("c", ""), "not in the file")
		editDOS("a\nb", "A\n\nB")
		Equal(
			h,
			"the edited file",
			fmt.Sprintf(
				"%q %v",
				Must(h.lease.ReadFile(h.Context(), "dos"))(h),
				Must(h.lease.Stat(h.Context(), "dos"))(h).Mode,
			),
			`"A\r\n\r\nB\xe9\r\nb\r\n" -rwxr-xr-x`,
		)
		h.refused(h.call("edit_file", args{"path": "dos", "old_text": "A", "new_text": "é"}), "not UTF-8")
		h.shell(`printf 'a\r\nb\ncdefghijklmn' >mixed`)
		h.call("edit_file", args{"path": "mixed", "old_text": "a\nb", "new_text": "1\n2"})
		var edits sync.WaitGroup
		for _, letter := range strings.Split("cdefghijklmn", "") {
			edits.Go(func() {
				lease := Must(h.Acquire(h.Context(), chat))(h)
				defer lease.Release()
				edit := args{"path": "mixed", "old_text": letter, "new_text": strings.ToUpper(letter)}
				Must(h.kit.Call(h.Context(), lease, request("", "edit_file", edit)))(h)
			})
		}
		edits.Wait()
		Equal(h, "after edits at once", string(Must(h.lease.ReadFile(h.Context(), "mixed"))(h)), "1\r\n2\nCDEFGHIJKLMN")
		for path, says := range map[string]string{"long": "Read more with start_line 1", "wide": "left out.]\n[The file", "note": "1\tGIF89a", "empty": "has 0 lines", "binary": "has a NUL", "pipe": "special", "picture": "[Image 1"} {
			Contains(h, h.call("read_file", args{"path": path}).Text, says)
		}
		Equal(h, "a range", h.call("read_file", args{"path": "long", "start_line": 999}).Text, "999\t999\n1000\t1000")
		Equal(h, "an image", h.call("read_file", args{"path": "picture"}).Images[0].MIMEType, "image/png")
		Contains(h, h.call("list_files", nil).Text, "wide\t2005", "There is more")
		r := h.shell("touch many/*")
		Equal(h, "files named", fmt.Sprint(len(r.Files), strings.HasSuffix(r.Text, "and more]")), "100 true")

		for _, r := range []toolkit.Result{h.shell("seq 100000 #" + strings.Repeat("long ", 10_000)), h.python("for i in range(100000): print(i + 1)")} {
			Contains(h, r.Text, "1\n2\n", "587871 of 588895 bytes are left out", "99999\n100000")
			file := regexp.MustCompile(`all of it in (\S+)\]`).FindStringSubmatch(r.Text)[1]
			Equal(h, "the whole output", h.shell("seq 100000 | cmp - "+file).Text, "[Exit code 0.]")
		}
	})
}

func TestASlowCommandYieldsAndIsFedStoppedOrLost(t *testing.T) {
	on(t, []string{"local", "daytona"}, toolkit.Config{YieldAfter: 300 * time.Millisecond}, func(h *host) {
		const greet = "echo name?; read -r name; echo hello $name | tee greeting; cat"
		_, r := h.until(h.call("shell", args{"command": greet, "interactive": true}), "name?")
		h.nextTurn(func() {})
		said, _ := h.until(
			h.call("process", args{"handle": h.handleIn(r), "input": "you\n", "end_input": true}),
			"Exit code 0",
		)
		Contains(h, said, "hello you", `"greeting"`)
		Equal(h, "output told twice", strings.Contains(said, "name?"), false)
		h.refused(h.call("process", args{"handle": h.handleIn(r), "input": "late"}), "not sent")

		typed := request("", "shell", args{"command": "sleep 1"})
		typed.NoYield = true
		Equal(h, "with NoYield", Must(h.kit.Call(h.Context(), h.lease, typed))(h).Text, "[Exit code 0.]")

		first := h.handleIn(h.shell("sleep 300 &"))
		second := h.handleIn(h.shell("sleep 301"))
		Equal(h, "a stop", h.call("process", args{"handle": first, "stop": true}).Text, "[The command was stopped.]")
		OK(h, toolkit.StopCalls(h.Context(), h.lease))
		Equal(h, "after StopCalls", h.call("process", args{"handle": second}).Text, "[The command was stopped.]")

		third := h.handleIn(h.shell("sleep 302"))
		h.nextTurn(func() { OK(h, h.Suspend(h.Context(), chat)) })
		Contains(h, h.call("list_files", nil).Text, "[Notice: The command", "sleep 302")
		Equal(h, "notices afterwards", len(h.call("list_files", nil).Notices), 0)
		h.refused(h.call("process", args{"handle": third}), "ended before it had finished")

		cfg := toolkit.Config{CommandTimeout: 100 * time.Millisecond, PythonTimeout: 100 * time.Millisecond}
		h.kit = Must(toolkit.New(cfg))(h)
		h.refused(h.shell("sleep 300"), "time limit of 100ms")
		h.refused(h.python("while True: pass"), "time limit of 100ms", "variables are kept")
	})
}

// onOutput returns a call that runs do when it first prints.
func onOutput(call toolkit.Call, do func()) toolkit.Call {
	call.Output = providerkit.WriterFunc(func(p []byte) (int, error) {
		if len(p) > 0 && do != nil {
			go do()
			do = nil
		}
		return len(p), nil
	})
	return call
}

func TestACallRunsOnceAndOnlyAStopStopsIt(t *testing.T) {
	on(t, []string{"local", "e2b"}, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		h.call("write_file", args{"path": "f", "content": "a"})
		edit := args{"path": "f", "old_text": "a", "new_text": "ba"}
		first := h.callAs("1", "edit_file", edit)
		Contains(h, h.callAs("1", "edit_file", edit).Text, "did not run again", first.Text)
		edit["new_text"] = "ca"
		h.callAs("1", "edit_file", edit)
		Equal(h, "the file", string(Must(h.lease.ReadFile(h.Context(), "f"))(h)), "bca")
		if !h.lease.As(new(providers.Ports)) { // E2B's pause would keep the guest.
			h.restartGuest(`sed -i 's/"finished":true,//' calls/*`)
			h.refused(h.callAs("1", "edit_file", edit), "may or may not")
		}

		const script = "echo ran >>runs; echo begun; until [ -e go ]; do sleep 0.05; done; rm go; echo finished"
		for name, a := range map[string]args{"shell": {"command": script}, "python": {"code": "!" + script}} {
			lease := h.lease
			_, err := h.kit.Call(lease.Context(), lease, onOutput(request("released", name, a), lease.Release))
			Is(h, err, lifecycle.ErrLeaseEnded)
			h.nextTurn(func() {})
			OK(h, h.lease.WriteFile(h.Context(), "go", nil, 0o644))
			Contains(h, h.callAs("released", name, a).Text, "has run once in all", "begun\nfinished", `"runs"`)

			ctx, cancel := context.WithCancel(h.Context())
			r, err := h.kit.Call(ctx, h.lease, onOutput(request("cancelled", name, a), cancel))
			Is(h, err, context.Canceled)
			Contains(h, r.Text, "begun")
			Contains(h, h.callAs("cancelled", name, a).Text, "was stopped")

			_, err = h.kit.Call(h.Context(), h.lease, onOutput(request("interrupted", name, a), func() {
				_, _ = h.Interrupt(h.Context(), chat)
			}))
			Is(h, err, lifecycle.ErrInterrupted)
			Is(h, Err(h.kit.Call(h.Context(), h.lease, request("next", name, a))), lifecycle.ErrInterrupted)
			h.nextTurn(func() {})
			Contains(h, h.callAs("interrupted", name, a).Text, "was stopped")
		}
		Equal(h, "runs", h.shell("wc -l <runs").Text, "6\n[Exit code 0.]")
	})
}

func TestTheNextCallHearsOfFilesVariablesAndServers(t *testing.T) {
	on(t, []string{"local"}, toolkit.Config{}, func(h *host) {
		port := testproviders.FreePort(h)
		h.refused(h.call("preview", args{"port": port, "command": "echo no flask; exit 1"}), "keeps ending", "no flask")
		r := h.callAs(
			"1",
			"preview",
			args{"port": port, "command": fmt.Sprint("python3 -m http.server -b 127.0.0.1 ", port, " &")},
		)
		Contains(h, r.Text, "Give the user this link: "+r.Link, ".localhost/?")
		Equal(
			h,
			"files with the link",
			h.shell("grep -rlD skip 'sandbind-previe[w]=' . /var/tmp").Text,
			"[Exit code 1.]",
		)
		h.python("kept, gone = 1, (n for n in 'a')")

		id := h.lease.ID()
		h.nextTurn(func() {
			OK(h, h.Suspend(h.Context(), chat))
			OK(h, h.provider.Delete(h.Context(), id))
		})
		cancelled, cancel := context.WithCancel(h.Context())
		Is(
			h,
			Err(
				h.kit.Call(
					cancelled,
					h.lease,
					onOutput(request("", "python", args{"code": "print()\nwhile True: pass"}), cancel),
				),
			),
			context.Canceled,
		)
		h.nextTurn(func() {})
		Contains(
			h,
			h.python("kept").Text,
			"was lost and has been replaced",
			"came back: kept.",
			"if you need them: gone, as it could not be saved",
			"have been started again",
			"]\n1",
		)
		Equal(h, "told again", h.python("kept").Text, "1")
	})
}

func TestTheHostPicksTheToolsAndTheSandboxDescribesThem(t *testing.T) {
	on(
		t,
		[]string{"local"},
		toolkit.Config{Tools: []string{"python", "shell"}, PythonTimeout: time.Minute},
		func(h *host) {
			tools := Must(h.kit.Examine(h.Context(), h.lease))(h).Tools()
			Contains(
				h,
				fmt.Sprint(len(tools), tools),
				"3 [{run_python ",
				"after 1m0s. It is Python 3.",
				"The programs include: bash",
				"{process ",
			)
			Equal(
				h,
				"a schema",
				string(Must(json.Marshal(tools[0].Schema))(h)),
				`{"additionalProperties":false,"properties":{"code":{"description":"The code of one cell.","type":"string"}},"required":["code"],"type":"object"}`,
			)
			h.refused(h.call("list_files", nil), "no tool")
			without := Must(toolkit.New(toolkit.Config{PythonProgram: "absent"}))(h)
			Equal(
				h,
				"the first tool with no Python",
				Must(without.Examine(h.Context(), h.lease))(h).Tools()[0].Name,
				"shell",
			)
			for says, cfg := range map[string]toolkit.Config{"no tool": {Tools: []string{"bash"}}, "Previews": {Tools: []string{"preview"}}, "negative": {YieldAfter: -1}, "MaxOutput": {MaxOutput: 1}} {
				Mentions(h, Err(toolkit.New(cfg)), says)
			}
		},
	)
}
