package toolkit_test

import (
	"context"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sandbind/sandbind/internal/guest/wire"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/toolkit"
)

// forging is a provider in whose sandboxes every command prints the same.
type forging struct {
	providers.Provider
	printed *[]byte
}

func (p forging) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	sandbox, err := p.Provider.Connect(ctx, id)
	return forgingSandbox{sandbox, p.printed}, err
}

type forgingSandbox struct {
	providers.Sandbox
	printed *[]byte
}

func (s forgingSandbox) Exec(_ context.Context, cmd providers.Command) (providers.Result, error) {
	_, err := cmd.Stdout.Write(*s.printed)
	return providers.Result{}, err
}

func FuzzAForgedOutcome(f *testing.F) {
	long := strings.Repeat(`\u0000é`, 40_000)
	for _, outcome := range []string{
		`{}`,
		`{"text":"` + long + `","problem":"` + long + `","news":{"notices":[{"text":"` + long + `"}],"heard":"a b c"}}`,
		`{"image":true,"image_size":-1,"earlier":"cut"}`,
		`{"changes":{"files":[{"path":"../a"},{"path":"/b"}],"deleted":["c/../../d/"]}}`,
		`{"command":{"from":-9223372036854775808,"status":{"name":"\u0000","state":"running","output_size":1},"folder":"a"}}`,
		`{"cell":{"end":"crashed","output_size":9223372036854775807,"displays":[{"png":"AAAA"},{"html":"\u0000"},7],` +
			`"report":{"exception":{"traceback":"\u001b[9999C"}},"restart":{"missing":{"*":"\u0000"}}}}`,
		`{"news":{"lost":[{"command":"\u0000"}],"broken_services":["\u0000"],"repeated":["\ud800"]}}`,
	} {
		f.Add([]byte("\x00\xff\x1b[2J"), outcome)
	}
	var printed []byte
	h := newHost(f, forging{fake.New(fake.Config{}).Provider("test"), &printed}, toolkit.Config{MaxOutput: 1024})
	f.Cleanup(h.lease.Release)
	calls := []toolkit.Call{
		request("", "shell", args{"command": "a"}),
		request("", "python", args{"code": "a"}),
		request("", "read_file", args{"path": "a"}),
		request("", "search", args{"pattern": "a"}),
	}
	f.Fuzz(func(t *testing.T, output []byte, outcome string) {
		printed = slices.Concat(
			[]byte(wire.Ready+"\n"),
			wire.OutputFrame(0, output),
			wire.Frame(wire.KindResult, []byte(outcome)),
		)
		for _, call := range calls {
			r, err := h.kit.Call(t.Context(), h.lease, call)
			Equal(t, "whether there is neither text nor an error", r.Text == "" && err == nil, false)
			for _, text := range append(r.Notices, r.Text, r.Output) {
				if len(text) > 70<<10 || !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
					t.Errorf("%s gave %d bytes: %.300q", call.Name, len(text), text)
				}
			}
			for _, file := range r.Files {
				Equal(t, "whether this is in the workspace: "+file.Path, fs.ValidPath(file.Path), true)
			}
		}
	})
}
