package adaptertest

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b"
)

func TestCommandMayEmptyTmpAndKillItsNamesakes(t *testing.T) {
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		box := s.sandbox(t)
		const killHelpers = `for p in $(grep -lxE 'cat|dd' /proc/[0-9]*/comm); do p=${p%/comm}; kill ${p#/proc/}; done 2>/dev/null`
		for _, pause := range []string{"0.05", "0.5"} {
			Equal(
				t,
				"output",
				shell(t, box, "echo a; sleep "+pause+"; find /tmp -mindepth 1 -delete; "+killHelpers+"; echo b"),
				"a\nb\n",
			)
		}
		// What it cannot survive is an error, and never a short output.
		cmd := providers.Command{Shell: "sleep 0.2; " + strings.Replace(killHelpers, "kill", "kill -9", 1)}
		err := Err(box.Exec(t.Context(), cmd))
		Equal(t, "an error", err != nil, true)
	})
}

func TestStdinThatStaysOpen(t *testing.T) {
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		box := s.sandbox(t)
		idle, w := io.Pipe()
		defer w.Close()
		for size, line := range map[int64]string{0: "echo 0", 100_000: "head -c 60000 >/dev/null; echo 0"} {
			var out strings.Builder
			cmd := providers.Command{Shell: line, Stdin: io.MultiReader(noise(size), idle), Stdout: &out}
			Must(box.Exec(t.Context(), cmd))(t)
			Equal(t, "output", out.String(), "0\n")
		}
	})
}

func TestKilledFeederIsNoEndOfInput(t *testing.T) {
	box := startDaytona(t, habits{}).sandbox(t)
	const line = `until p=$(grep -lx cat /proc/[0-9]*/comm); do head -c 1000 >/dev/null; sleep 0.05; done; p=${p%/comm}; kill -9 ${p#/proc/}; wc -c && : >complete`
	Mentions(t, Err(box.Exec(t.Context(), providers.Command{Shell: line, Stdin: noise(1 << 20)})), "input was cut")
	Is(t, Err(box.Stat(t.Context(), "complete")), fs.ErrNotExist)
}

func TestAnotherSandboxsErrorInAWriterStillKillsTheCommand(t *testing.T) {
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		box := s.sandbox(t)
		foreign := Err(box.Open(t.Context(), "absent"))
		cmd := providers.Command{
			Shell:  "echo; sleep 601",
			Stdout: providerkit.WriterFunc(func([]byte) (int, error) { return 0, foreign }),
		}
		err := Err(box.Exec(t.Context(), cmd))
		Is(t, err, foreign)
		Equal(
			t,
			"no effect, and survivors",
			fmt.Sprint(providers.NoEffect(err), " ", shell(t, box, "grep -lsz ^601$ /proc/[0-9]*/cmdline | wc -l")),
			"false 0\n",
		)
	})
}

func TestGentleStopBeforeTheStartStillStops(t *testing.T) {
	s := startE2B(t, habits{unchecked: true})
	id := s.sandbox(t).ID()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var first sync.Once
	slow := &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		var delay time.Duration
		if strings.HasSuffix(r.URL.Path, s.execPath) {
			first.Do(func() {
				cancel()
				delay = 500 * time.Millisecond
			})
		}
		time.Sleep(delay)
		return http.DefaultTransport.RoundTrip(r)
	})}
	cfg := e2b.Config{APIKey: s.key, APIURL: s.url, SandboxURL: s.url, HTTPClient: slow}
	box := Must(Must(e2b.New(cfg))(t).Connect(t.Context(), id))(t)
	cmd := providers.Command{Shell: "sleep 3; : >ran", GracePeriod: time.Millisecond}
	Is(t, Err(box.Exec(ctx, cmd)), context.Canceled)
	Is(t, Err(box.Stat(t.Context(), "ran")), fs.ErrNotExist)
}

func TestCancelledCommandsLastOutputArrives(t *testing.T) {
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		box, out := s.sandbox(t), providers.NewOutputBuffer(100, 0)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		ended := make(chan error)
		go func() {
			ended <- Err(box.Exec(ctx, providers.Command{Shell: "sleep 1.6; echo last; sleep 0.2; : >printed; sleep 600", Stdout: out}))
		}()
		Eventually(t, "the line", func() bool { return Err(box.Stat(t.Context(), "printed")) == nil })
		cancel()
		Is(t, <-ended, context.Canceled)
		Equal(t, "output", out.String(), "last\n")
	})
}

func TestSandboxWorksAfterEverythingInItWasKilled(t *testing.T) {
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		box := s.sandbox(t)
		cmd := providers.Command{Shell: "sleep 0.1; kill -9 -1; sleep 1"}
		Is(t, Err(box.Exec(t.Context(), cmd)), providers.ErrUnavailable)
		Equal(t, "output", shell(t, box, "echo hi"), "hi\n")
	})
}

func TestLauncherAddsNothingToTheStreams(t *testing.T) {
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		var stdout, stderr strings.Builder
		result := Must(
			s.sandbox(t).
				Exec(t.Context(), providers.Command{Shell: "trap '' TERM; sleep 0.2; kill -TERM -1; echo on", Stdout: &stdout, Stderr: &stderr}),
		)(t)
		Equal(t, "the result", fmt.Sprintf("%d %q %q", result.ExitCode, &stdout, &stderr), `0 "on\n" ""`)
	})
}
