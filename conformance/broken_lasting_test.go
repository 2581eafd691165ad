package conformance

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/local"
)

func TestEachMistakeWithLastingProcessesIsCaught(t *testing.T) {
	testkit.Slow(t)
	testkit.NeedProgram(t, "/usr/bin/python3")
	testkit.NeedProgram(t, "flock")
	for m, name := range map[mistake]string{
		"ends with its context": "LastingProcess", "one state folder": "LastingProcess", "outlives a suspend": "SuspendEndsDetached", "dials the host": "Ports",
		"reads all input first": "Duplex",
	} {
		t.Run(string(m), func(t *testing.T) {
			t.Parallel()
			p := carelessProvider{
				testkit.Must(local.New(t.Context(), local.Config{Dir: t.TempDir(), Unconfined: true}))(t),
				m,
				t.TempDir(),
				new(sync.WaitGroup),
			}
			h := ProviderHarness{Timeout: 20 * time.Second, New: func(*testing.T) ProviderFixture {
				return ProviderFixture{Provider: p, Second: p}
			}}
			if failures := h.try(
				t,
				caseNamed(t, providerCases, name),
			); len(failures) == 0 ||
				strings.Contains(failures[0], "did not finish") {
				t.Errorf("%s did not catch it: %q", name, failures)
			}
			p.running.Wait()
		})
	}
}

type carelessProvider struct {
	providers.Provider
	mistake
	shared  string
	running *sync.WaitGroup
}

func (p carelessProvider) Suspend(ctx context.Context, id string) error {
	if p.mistake == "outlives a suspend" {
		return nil
	}
	return p.Provider.Suspend(ctx, id)
}

func (p carelessProvider) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	s, err := p.Provider.Connect(ctx, id)
	careless := carelessSandbox{Sandbox: s, p: p}
	if err == nil {
		s.As(&careless.Detacher)
	}
	return careless, err
}

type carelessSandbox struct {
	providers.Sandbox
	providers.Detacher
	p carelessProvider
}

func (s carelessSandbox) As(target any) bool {
	return providerkit.As[providers.Detacher](target, s) ||
		providerkit.As[providers.PortDialer](target, s) ||
		providerkit.As[providers.Duplex](target, s)
}

func (carelessSandbox) OwnLoopback() bool { return false }

func (s carelessSandbox) Exec(ctx context.Context, cmd providers.Command) (providers.Result, error) {
	if s.p.mistake == "reads all input first" {
		input, err := io.ReadAll(cmd.Stdin)
		if err != nil {
			return providers.Result{}, err
		}
		cmd.Stdin = bytes.NewReader(input)
	}
	return s.Sandbox.Exec(ctx, cmd)
}

func (s carelessSandbox) StateDir() string {
	if s.p.mistake == "one state folder" {
		return s.p.shared
	}
	return s.Detacher.StateDir()
}

func (s carelessSandbox) Detach(ctx context.Context, cmd providers.Command) error {
	if s.p.mistake == "ends with its context" {
		s.p.running.Go(func() { _, _ = s.Exec(ctx, cmd) })
		return nil
	}
	return s.Detacher.Detach(ctx, cmd)
}

func (s carelessSandbox) DialPort(_ context.Context, port int) (net.Conn, error) {
	conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return nil, providers.ErrPortClosed
	}
	return conn, nil
}
