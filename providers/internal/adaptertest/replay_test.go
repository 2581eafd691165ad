package adaptertest

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
)

// The recordings name a home directory, which one of them removes, and processes, which one of them kills.
// A replay maps both to the emulated sandbox's own.
const replayHome = "/home/replay"

type recordedRequest struct {
	Method, Path        string
	Headers             map[string]string
	Body, Message, JSON json.RawMessage
}

type recordedFrame struct {
	Flags byte
	JSON  json.RawMessage
}

type recordedResponse struct {
	Status                         int
	Headers                        map[string]string
	ContentType, ContentRange, Hex string
	Body, JSON                     json.RawMessage
	Frames                         []recordedFrame
}

type recording struct {
	Case     string
	Request  recordedRequest
	Response recordedResponse
	After    struct{ StillRunning *[]string }
}

func readMaterial(t testing.TB, name string, into any) {
	data := bytes.ReplaceAll(Must(os.ReadFile(material(t, name)))(t), []byte("/home/user"), []byte(replayHome))
	OK(t, json.Unmarshal(data, into))
}

// asBytes undoes how a recording stores a body: as JSON if it was that, and otherwise as a string.
func asBytes(raw json.RawMessage) []byte {
	var text string
	if json.Unmarshal(raw, &text) == nil {
		return []byte(text)
	}
	return raw
}

func frame(flags byte, message []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message))), message...)
}

func (r recordedResponse) bytes() []byte {
	body, _ := hex.DecodeString(r.Hex)
	for _, f := range r.Frames {
		body = append(body, frame(f.Flags, f.JSON)...)
	}
	return slices.Concat(body, asBytes(r.Body), r.JSON)
}

func (r recordedResponse) contentType() string { return r.ContentType + r.Headers["Content-Type"] }

// replayer sends recorded requests to one emulated sandbox.
type replayer struct {
	testing.TB
	base   string
	header http.Header
	token  string
	ids    map[string]string // from the recording's PIDs and command IDs to the emulator's
}

func newReplayer(t testing.TB, s *service, box providers.Sandbox) *replayer {
	r := &replayer{TB: t, base: s.url, header: http.Header{}, ids: map[string]string{}}
	if base, daytona := strings.CutSuffix(s.url, "/api"); daytona {
		r.base = base + "/toolbox/" + box.ID()
		r.header.Set("Authorization", "Bearer "+s.key)
		return r
	}
	detail := r.finish(
		//nolint:bodyclose // finish closes it
		r.send(
			recordedRequest{
				Method:  "GET",
				Path:    "/sandboxes/" + box.ID(),
				Headers: map[string]string{"X-API-Key": s.key},
			},
		),
	)
	r.token = detail["body"].(map[string]any)["envdAccessToken"].(string)
	r.header.Set("E2b-Sandbox-Id", box.ID())
	return r
}

var recordedID = regexp.MustCompile(`("pid":|kill -KILL -- -|/command/)([0-9a-f-]+)`)

func (r *replayer) mapped(text string) string {
	return recordedID.ReplaceAllStringFunc(text, func(match string) string {
		parts := recordedID.FindStringSubmatch(match)
		if r.ids[parts[2]] == "" {
			r.Fatalf("%s has no counterpart in the emulated sandbox, and is not sent", match)
		}
		return parts[1] + r.ids[parts[2]]
	})
}

func (r *replayer) send(request recordedRequest) *http.Response {
	body := slices.Concat(asBytes(request.Body), request.JSON, request.Message)
	if compact := new(bytes.Buffer); json.Compact(compact, body) == nil {
		body = []byte(r.mapped(strings.Replace(compact.String(), `"path":""`, `"path":"`+replayHome+`"`, 1)))
	}
	if request.Message != nil {
		body = frame(0, body)
	}
	req := Must(
		http.NewRequestWithContext(r.Context(), request.Method, r.base+r.mapped(request.Path), bytes.NewReader(body)),
	)(r)
	req.Header = r.header.Clone()
	for name, value := range request.Headers {
		req.Header.Set(name, strings.Replace(value, "test-token", r.token, 1))
	}
	return Must(http.DefaultClient.Do(req))(r)
}

func (r *replayer) finish(resp *http.Response) map[string]any {
	defer resp.Body.Close()
	return digest(
		resp.StatusCode,
		resp.Header.Get("Content-Type"),
		resp.Header.Get("Content-Range"),
		Must(io.ReadAll(resp.Body))(r),
	)
}

func (r *replayer) expect(name string, rec recording, resp *http.Response) {
	r.Helper()
	want := digest(
		rec.Response.Status,
		rec.Response.contentType(),
		rec.Response.ContentRange+rec.Response.Headers["Content-Range"],
		rec.Response.bytes(),
	)
	if diff := cmp.Diff(want, r.finish(resp)); diff != "" {
		r.Errorf("%s (-real +emulated):\n%s", name, diff)
	}
}

func (r *replayer) replay(name string, rec recording) {
	r.Helper()
	r.expect(name, rec, r.send(rec.Request)) //nolint:bodyclose // expect closes it
}

// digest reduces a reply to what must be the same from run to run.
func digest(status int, contentType, contentRange string, body []byte) map[string]any {
	kind, _, _ := mime.ParseMediaType(contentType)
	d := map[string]any{"status": status, "type": kind, "range": contentRange}
	var value any
	switch {
	case kind == "application/connect+json":
		var frames []string
		for ; len(body) >= 5; body = body[5+binary.BigEndian.Uint32(body[1:]):] {
			_ = json.Unmarshal(body[5:5+binary.BigEndian.Uint32(body[1:])], &value)
			frames = append(frames, fmt.Sprint(body[0], steady(value)))
			value = nil
		}
		if frames = slices.Compact(frames); len(frames) > 3 {
			slices.Sort(frames[1 : len(frames)-2]) // the two streams race
		}
		d["frames"] = frames
	case json.Unmarshal(body, &value) == nil:
		d["body"] = steady(value)
	default:
		d["body"] = sortedLines(string(body))
	}
	return d
}

func sortedLines(text string) string { return strings.Join(slices.Sorted(strings.Lines(text)), "") }

var incidental = regexp.MustCompile(`pid \d+|/command/[0-9a-f-]+|/usr(/bin/bash: line)`)

func steady(value any) any {
	switch v := value.(type) {
	case string:
		return incidental.ReplaceAllString(v, "$1")
	case []any:
		for i := range v {
			v[i] = steady(v[i])
		}
	case map[string]any:
		for key := range v {
			switch key {
			case "pid", "id", "cmdId", "timestamp", "modTime", "modifiedAt", "modifiedTime", "owner", "group":
				v[key] = "set"
			case "output":
				v[key] = sortedLines(fmt.Sprint(v[key]))
			default:
				v[key] = steady(v[key])
			}
		}
		if v["type"] == "FILE_TYPE_DIRECTORY" {
			delete(v, "size")
		}
	}
	return value
}
