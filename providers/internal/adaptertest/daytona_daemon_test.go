package adaptertest

import (
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
)

// withRealToolbox makes a test use a real daemon, if one is named.
func withRealToolbox(h habits) habits {
	h.daemonURL = os.Getenv("SANDBIND_TEST_TOOLBOX_URL")
	h.unchecked = true
	return h
}

func TestDaytonasShellReadsNoFileOfTheUsers(t *testing.T) {
	for _, program := range []string{"zsh", "bash"} {
		t.Run(program, func(t *testing.T) {
			NeedProgram(t, program)
			const startup = "/home/daytona/.zshenv"
			s := startDaytona(t, withRealToolbox(habits{shell: program}))
			box := s.sandboxFrom(t, providers.Spec{Env: map[string]string{"BASH_ENV": startup}})
			for _, line := range []string{"set -u", "exit 0", "alias exec=true", "cd() { :; }; cat"} {
				OK(t, box.Write(t.Context(), ".zshenv", strings.NewReader(line+"\n"), 0o644))
				Equal(t, "the output after "+line, shell(t, box, ": >file; echo ran"), "ran\n")
				OK(t, box.RemoveAll(t.Context(), "file"))
				Is(t, Err(box.Stat(t.Context(), "file")), fs.ErrNotExist)
			}
			OK(t, box.RemoveAll(t.Context(), ".zshenv"))
			const ours = `env | grep -e ^ZDOTDIR=/dev/null -e ^POSIX; true`
			Equal(t, "what a command sees of that", shell(t, box, ours), "")
			if os.Getenv("SANDBIND_TEST_TOOLBOX_URL") == "" { // a bare daemon gets no spec
				Equal(t, "the command's own BASH_ENV", shell(t, box, "echo $BASH_ENV"), startup+"\n")
			}
		})
	}
}

func TestDaytonaSucceedsOnlyWithTheAdaptersEndMark(t *testing.T) {
	s := startDaytona(t, habits{})
	box := s.sandbox(t)
	s.faults.Inject(reply(s.execPath, 200, `{"exitCode":0,"result":""}`))
	Mentions(t, box.RemoveAll(t.Context(), "file"), "no report")
	Mentions(t, box.Write(t.Context(), "file", strings.NewReader("x"), 0o644), "no report")
}

func TestAKilledRelayIsNoFullDisk(t *testing.T) {
	NeedProgram(t, "pkill")
	box := startDaytona(t, withRealToolbox(habits{})).sandbox(t)
	for _, then := range []string{"echo more", "sleep 600"} {
		line := "until pkill -9 -x dd; do sleep 0.01; done; " + then
		var out strings.Builder
		err := Err(box.Exec(t.Context(), providers.Command{Shell: line, Stdout: &out, Stderr: &out}))
		Mentions(t, err, "something in the sandbox killed")
	}
}

// The daemon's specification gives a request with no timeout ten seconds.
func TestDaytonaCommandsAskForNoTimeout(t *testing.T) {
	s := startDaytona(t, habits{})
	bodies := make(chan string, 1)
	spy := &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		if strings.HasSuffix(r.URL.Path, s.execPath) {
			body := string(Must(io.ReadAll(r.Body))(t))
			bodies <- body
			r.Body = io.NopCloser(strings.NewReader(body))
		}
		return http.DefaultTransport.RoundTrip(r)
	})}
	p := Must(daytona.New(daytona.Config{APIKey: s.key, APIURL: s.url, HTTPClient: spy}))(t)
	OK(t, Must(p.Connect(t.Context(), s.sandbox(t).ID()))(t).RemoveAll(t.Context(), "file"))
	Contains(t, <-bodies, `"timeout":0`)
}

func TestADaytonaDaemonThatIsTooOldIsRefused(t *testing.T) {
	s := startDaytona(t, habits{})
	id := s.sandbox(t).ID()
	for version, refused := range map[string]bool{"v0.155.9": true, "0.99.0": true, "v0.156.0": false, "1.0.0": false,
		"v0.0.0-dev": false, "": false} {
		reporting := &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			resp, err := http.DefaultTransport.RoundTrip(r)
			if err != nil || r.URL.Path != "/api/sandbox/"+id {
				return resp, err
			}
			defer resp.Body.Close()
			body := strings.Replace(string(Must(io.ReadAll(resp.Body))(t)), "{", `{"daemonVersion":"`+version+`",`, 1)
			return &http.Response{
				StatusCode: resp.StatusCode,
				Header:     resp.Header,
				Body:       io.NopCloser(strings.NewReader(body)),
			}, nil
		})}
		p := Must(daytona.New(daytona.Config{APIKey: s.key, APIURL: s.url, HTTPClient: reporting}))(t)
		_, err := p.Connect(t.Context(), id)
		if !refused {
			OK(t, err)
			continue
		}
		Is(t, err, providers.ErrInvalid)
		Mentions(t, err, version, "0.156")
	}
}

func TestTheDaytonaDaemonsOwnPortsAreRefused(t *testing.T) {
	var ports providers.Ports
	Equal(t, "As", startDaytona(t, habits{}).sandbox(t).As(&ports), true)
	for _, port := range []int{2280, 22220, 22222, 33333} {
		Is(t, Err(ports.PortURL(t.Context(), port)), providers.ErrInvalid)
	}
}
