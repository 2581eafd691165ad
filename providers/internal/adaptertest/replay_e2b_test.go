package adaptertest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
)

func envdRecordings(t *testing.T, files ...string) (all map[string]recording) {
	for _, file := range files {
		readMaterial(t, "e2b-observed/envd-"+file+".json", &all)
	}
	return all
}

func startRequest(line string) recordedRequest {
	return recordedRequest{
		Method:  "POST",
		Path:    "/process.Process/Start",
		Headers: map[string]string{"X-Access-Token": "test-token", "Content-Type": "application/connect+json"},
		Message: fmt.Appendf(nil, `{"process":{"cmd":"/bin/sh","args":["-c",%q]},"stdin":false}`, line),
	}
}

// started reads a stream's first frame, maps the recorded PID to the one in it, and puts the frame back.
func (r *replayer) started(recordedPID string, resp *http.Response) *http.Response {
	var first bytes.Buffer
	Must(io.CopyN(&first, resp.Body, 5))(r)
	Must(io.CopyN(&first, resp.Body, int64(binary.BigEndian.Uint32(first.Bytes()[1:]))))(r)
	r.ids[recordedPID] = recordedID.FindStringSubmatch(first.String())[2]
	resp.Body = providerkit.ReadCloser{Reader: io.MultiReader(&first, resp.Body), Closer: resp.Body}
	return resp
}

//nolint:bodyclose // expect closes them
func TestE2BEmulatorAnswersAsEnvdDid(t *testing.T) {
	t.Parallel()
	left := envdRecordings(t, "auth", "files", "filesystem")
	s := startE2B(t, habits{home: replayHome})
	box := s.sandbox(t)
	r := newReplayer(t, s, box)
	take := func(name string) recording {
		defer delete(left, name)
		return left[name]
	}
	play := func(names string) {
		for _, name := range strings.Fields(names) {
			r.replay(name, take(name))
		}
	}
	play("upload_raw upload_multipart mkdir")
	shell(t, box, ": > d/empty; ln -s e/a.txt d/lf; ln -s e d/ld; ln -s nope d/lx")
	for _, name := range slices.Sorted(maps.Keys(left)) {
		if name != "move_overwrites" && name != "remove_empty_path" {
			play(name)
		}
	}
	play("move_overwrites remove_empty_path")
	Is(t, Err(box.Stat(t.Context(), ".")), fs.ErrNotExist)

	left = envdRecordings(t, "process")
	sleeping := func(seconds string) bool {
		return shell(t, box, `grep -lsz ^`+seconds+`$ /proc/[0-9]*/cmdline | wc -l`) != "0\n"
	}
	play("exit0 exit3 bad_cwd keepalive background_child_holds_pipe timeout_children")
	Equal(t, "a child outlives the timeout", sleeping("32"), true)

	rec := take("sigkill_children")
	stream := r.started("26", r.send(rec.Request))
	Eventually(t, "the child", func() bool { return sleeping("33") })
	signal := left["signal_after_exit"].Request
	signal.Body = []byte(`{"process":{"pid":26},"signal":"SIGNAL_SIGKILL"}`)
	r.finish(r.send(signal))
	r.expect("sigkill_children", rec, stream)
	Equal(t, "a child outlives the signal", sleeping("33"), true)

	rec = take("setsid_group_killed")
	stream = r.started("37", r.send(rec.Request))
	Eventually(t, "the children", func() bool { return sleeping("36") })
	play("group_kill_command")
	r.expect("setsid_group_killed", rec, stream)
	Equal(t, "a child outlives its group", sleeping("36"), false)

	rec = take("stdin_cat")
	stream = r.started("55", r.send(rec.Request))
	play("send_input close_stdin")
	r.expect("stdin_cat", rec, stream)

	// The recorded command runs on a timer. This one waits for the test instead, at the same two places.
	gates := strings.NewReplacer(
		"sleep .2; echo lost; sleep 1",
		"echo lost; : > lost; until [ -e go ]; do sleep .02; done",
	)
	rec, listing := take("dropped_stream"), take("list")
	rec.Request.Message, listing.Response.Body = []byte(
		gates.Replace(string(rec.Request.Message)),
	), []byte(
		gates.Replace(string(listing.Response.Body)),
	)
	OK(t, r.started("49", r.send(rec.Request)).Body.Close())
	Eventually(t, "the lost line", func() bool { return Err(box.Stat(t.Context(), "lost")) == nil })
	time.Sleep(100 * time.Millisecond)
	r.replay("list", listing)
	rec = take("reattach_by_tag")
	stream = r.send(rec.Request)
	OK(t, box.MkdirAll(t.Context(), "go"))
	r.expect("reattach_by_tag", rec, stream)
	play("reattach_after_exit reattach_unknown signal_after_exit")

	defer r.started("58", r.send(startRequest("sleep 600"))).Body.Close()
	play("send_input_disabled")
	Equal(t, "recordings not replayed", len(left), 0)
}

func TestE2BEmulatorTakesTheRecordedSDKRequests(t *testing.T) {
	var requests []struct {
		Method, URL, Body string
		Headers           map[string]string
	}
	readMaterial(t, "e2b-observed/sdk-2.62.1-requests.json", &requests)
	s := startE2B(t, habits{home: replayHome})
	s.SetKey("anykey", s.account)
	box := s.sandbox(t)
	r := newReplayer(t, s, box)
	r.header = http.Header{}
	var statuses []any
	for _, sent := range requests {
		if strings.HasSuffix(sent.URL, "/snapshots") {
			continue // not emulated
		}
		request := recordedRequest{
			Method:  sent.Method,
			Path:    strings.Replace(sent.URL, "iabc123", box.ID(), 1),
			Headers: sent.Headers,
		}
		request.Body = Must(json.Marshal(sent.Body))(t)
		if strings.HasSuffix(sent.URL, "/Start") {
			request.Body, request.Message = nil, []byte(sent.Body)
		}
		if sent.Headers["e2b-sandbox-id"] != "" {
			sent.Headers["e2b-sandbox-id"] = box.ID()
		}
		statuses = append(statuses, r.finish(r.send(request))["status"]) //nolint:bodyclose // finish closes it
	}
	Equal(t, "statuses", fmt.Sprint(statuses), "[201 201 200 200 200 200 200 204 200 200 204 204 201 204]")
}

// answerWith makes the next request get a recorded reply, and returns what a call makes of it.
func answerWith(t *testing.T, s *service, rec recording, call func() (any, error)) string {
	if rec.Response.Status == 0 {
		t.Fatal("there is no such recording")
	}
	s.faults.Inject(once(reply("", rec.Response.Status, string(rec.Response.bytes()))))
	value, err := call()
	if failure, ok := err.(*providers.Error); ok { //nolint:errorlint // the outermost
		return fmt.Sprint(failure.Unwrap()[0])
	}
	OK(t, err)
	return fmt.Sprint(value)
}

// calls returns the calls of a sandbox, each with a result that is easy to compare.
func calls(t *testing.T, box providers.Sandbox) map[string]func() (any, error) {
	ctx := t.Context()
	brief := func(infos ...providers.FileInfo) (text string) {
		for _, info := range infos {
			text += fmt.Sprint(info.Name, " ", info.Mode, " ", info.Size, " ", info.ModTime.Year())
		}
		return text
	}
	return map[string]func() (any, error){
		"stat": func() (any, error) {
			info, err := box.Stat(ctx, "ln")
			return brief(info), err
		},
		"list": func() (any, error) {
			infos, err := box.ReadDir(ctx, "d")
			return brief(infos...), err
		},
		"mkdir": func() (any, error) { return "ok", box.MkdirAll(ctx, "d") },
		"write": func() (any, error) { return "ok", box.Write(ctx, "f", strings.NewReader("x"), 0o644) },
		"open": func() (any, error) {
			file, err := box.Open(ctx, "f")
			if err != nil {
				return nil, err
			}
			defer file.Close()
			data, err := io.ReadAll(file)
			return string(data), err
		},
		"exec": func() (any, error) {
			var stdout, stderr strings.Builder
			result, err := box.Exec(ctx, providers.Command{Shell: "true", Stdout: &stdout, Stderr: &stderr})
			return fmt.Sprintf("%d %q %q", result.ExitCode, &stdout, &stderr), err
		},
	}
}

const (
	missing     = "file does not exist"
	invalid     = "invalid request"
	unavailable = "provider unavailable"
)

func TestE2BAdapterReadsEnvdsReplies(t *testing.T) {
	recordings := envdRecordings(t, "auth", "process", "files", "filesystem")
	s := startE2B(t, habits{home: replayHome})
	box := s.sandbox(t)
	shell(t, box, "mkdir -p d/e; printf hello > d/e/a.txt")
	for name, want := range map[string]string{
		"stat stat_file": "ln -rw-r--r-- 5 2026", "stat stat_empty": "ln -rw-r--r-- 0 2026",
		"stat stat_link_file": fmt.Sprint("ln -rw-r--r-- 5 ", time.Now().Year()), "stat stat_link_dangling": missing,
		"stat stat_missing": missing, "stat stat_under_file": invalid, "stat unary_unknown_user": invalid,
		"stat unary_no_token": "unauthorized", "stat unknown_rpc": unavailable,
		"list list": "a.txt -rw-r--r-- 5 2026", "list list_empty": "", "list list_file": invalid, "list list_missing": missing,
		"mkdir mkdir": "ok", "mkdir mkdir_exists": "ok", "mkdir mkdir_on_file": invalid,
		"open download": "hello", "open download_missing": missing, "open download_dir": invalid, "open download_under_file": invalid,
		"open files_unknown_user": invalid, "open files_no_token": "unauthorized",
		"write upload_wrong_field": unavailable, "write upload_onto_dir": invalid, "write upload_under_file": invalid,
		"exec exit0": `0 "out\n" "err\n"`, "exec exit3": `3 "" ""`, "exec keepalive": `0 "" ""`,
		"exec sigkill_children": unavailable, // the launcher's death says nothing of the command
		"exec stdin_cat":        `0 "a\x00b\n" ""`, "exec bad_cwd": invalid, "exec stream_unknown_user": invalid, "exec stream_wrong_token": "unauthorized",
	} {
		call, name, _ := strings.Cut(name, " ")
		Equal(t, name, answerWith(t, s, recordings[name], calls(t, box)[call]), want)
	}
	// These make the adapter kill the recorded PID, so that is first made one which no process can have.
	for _, name := range []string{"timeout_children", "dropped_stream"} {
		rec := recordings[name]
		rec.Response.Frames[0].JSON = []byte(`{"event":{"start":{"pid":99999999}}}`)
		Equal(t, name, answerWith(t, s, rec, calls(t, box)["exec"]), unavailable)
	}
}
