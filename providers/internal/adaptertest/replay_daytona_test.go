package adaptertest

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/coder/websocket"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func toolboxRecordings(t *testing.T, file string) (recordings []recording) {
	readMaterial(t, "daytona-observed/"+file+".json", &recordings)
	return recordings
}

func TestDaytonaEmulatorAnswersAsTheDaemonDid(t *testing.T) {
	t.Parallel()
	s := startDaytona(t, habits{home: replayHome})
	box := s.sandbox(t)
	r := newReplayer(t, s, box)
	for _, rec := range toolboxRecordings(t, "execute") {
		r.replay(rec.Case, rec)
	}

	// The recording leaves out the uploads' bodies, and the files that were made between its requests.
	uploads := map[string]string{
		"bulk upload (fields files[0].path, files[0].file)": "d/x/a.txt",
		"bulk upload onto a directory":                      "d",
	}
	for _, rec := range toolboxRecordings(t, "files") {
		if path := uploads[rec.Case]; path != "" {
			rec.Request.Body = Must(
				json.Marshal("--BB\r\nContent-Disposition: form-data; name=\"files[0].path\"\r\n\r\n" + path +
					"\r\n--BB\r\nContent-Disposition: form-data; name=\"files[0].file\"; filename=\"f\"\r\n\r\nHELLO\r\n--BB--\r\n"),
			)(t)
		}
		if rec.Case == "chmod" {
			shell(
				t,
				box,
				`cd d; ln -s x/a.txt ln; ln -s nope dangling; : > empty; : > secret; chmod 0 secret; mkdir -p ../n/m; printf 'a\377\000b' > ../n/m/a.bin`,
			)
		}
		r.replay(rec.Case, rec)
	}

	for _, rec := range toolboxRecordings(t, "session") {
		switch rec.Case {
		case "async":
			var recorded, emulated struct{ CmdID string }
			resp := r.send(rec.Request) //nolint:bodyclose // expect closes it
			body := Must(io.ReadAll(resp.Body))(t)
			OK(t, json.Unmarshal(rec.Response.JSON, &recorded))
			OK(t, json.Unmarshal(body, &emulated))
			r.ids[recorded.CmdID], resp.Body = emulated.CmdID, io.NopCloser(strings.NewReader(string(body)))
			r.expect(rec.Case, rec, resp)
			continue
		case "status after exit":
			r.followLogs()
		}
		r.replay(rec.Case, rec)
	}
}

func (r *replayer) followLogs() {
	var recorded struct {
		Path   string
		Frames []struct {
			Opcode int
			Hex    string
		}
	}
	readMaterial(r, "daytona-observed/logs-websocket.json", &recorded)
	var want, got string
	for _, f := range recorded.Frames[:len(recorded.Frames)-1] {
		want += string(Must(hex.DecodeString(f.Hex))(r))
	}
	//nolint:bodyclose // the library's
	conn, _, err := websocket.Dial(
		r.Context(),
		r.base+r.mapped(recorded.Path),
		&websocket.DialOptions{HTTPHeader: r.header},
	)
	for err == nil {
		var data []byte
		_, data, err = conn.Read(r.Context())
		got += string(data)
	}
	Equal(r, "the log", sortedLines(got), sortedLines(want))
	Equal(
		r,
		"the close code",
		fmt.Sprintf("%04x", int(websocket.CloseStatus(err))),
		recorded.Frames[len(recorded.Frames)-1].Hex,
	)
}

func TestDaytonaAdapterReadsTheDaemonsReplies(t *testing.T) {
	recordings := map[string]recording{}
	for _, rec := range append(toolboxRecordings(t, "files"), toolboxRecordings(t, "execute")...) {
		recordings[rec.Case] = rec
	}
	s := startDaytona(t, habits{home: replayHome})
	box := s.sandbox(t)
	for name, want := range map[string]string{
		"stat info of a symlink": "ln -rwxr-xr-x 5 2026", "stat info of a dangling symlink": missing, "stat unknown route": unavailable,
		"list list": "a.txt -rwxr-xr-x 5 2026", "list list empty": "", "list list a file": invalid, "list list missing": missing,
		"mkdir mkdir": "ok", "write bulk upload onto a directory": invalid,
		"open download": "a\xff\x00b", "open download missing": missing, "open download directory": invalid, "open download unreadable": "permission denied",
		// Whatever the daemon's own shell says, only the adapter's report counts as a command's end.
		"exec merged streams": unavailable, "exec killed by signal": unavailable, "exec timeout": unavailable,
	} {
		call, name, _ := strings.Cut(name, " ")
		Equal(t, name, answerWith(t, s, recordings[name], calls(t, box)[call]), want)
	}
}
