package conformance

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/providers/local"
)

// brokenProviders maps each mistake to the case that is meant to catch it.
var brokenProviders = map[mistake]string{
	"identity per value":                   "Identity",
	"identity per service":                 "OtherAccount",
	"annotations dropped":                  "LabelsAndAnnotations",
	"options ignored":                      "InvalidSpec",
	"only the first page":                  "List",
	"only one label filtered":              "List",
	"inspect wakes":                        "Suspend",
	"suspend loses files":                  "Suspend",
	"suspend not repeatable":               "Suspend",
	"suspend lost":                         "Suspend",
	"repeated delete succeeds":             "Delete",
	"delete returns on acceptance":         "Delete",
	"swallowed delete error":               "Unreachable",
	"any error read as not-found":          "Unauthorized",
	"quota read as an outage":              "OverCapacity",
	"missing file read as missing sandbox": "MissingFile",
	"empty path removes all":               "InvalidPaths",
	"mode ignored":                         "Modes",
	"names trimmed":                        "OddNames",
	"write in place":                       "AtomicWrite",
	"cut download ends cleanly":            "LargeFile",
	"arguments joined":                     "Arguments",
	"variables dropped":                    "EnvAndDir",
	"spec's variables dropped":             "SpecEnv",
	"non-zero exit is an error":            "ExitCodes",
	"failed command resent":                "ExitCodes",
	"resent after a lost reply":            "LostReply",
	"streams merged":                       "Streams",
	"output as text":                       "Streams",
	"stdin error read as EOF":              "StreamErrors",
	"output held until exit":               "OutputBeforeExit",
	"cancel only disconnects":              "CancelKillsTree",
}

func TestEachBrokenProviderIsCaughtAndCleanedUp(t *testing.T) {
	mistakes := maps.Clone(brokenProviders)
	maps.Copy(mistakes, strictMistakes)
	for m, name := range mistakes {
		t.Run(string(m), func(t *testing.T) {
			t.Parallel()
			tc := caseNamed(t, providerCases, name)
			var service providers.Provider
			h := m.providerHarness(tc.needs&Shell != 0, &service)
			if name == "List" || name == "OutputBeforeExit" || name == "BackgroundChild" {
				h.Timeout = 4 * time.Second // these are caught by waiting in vain
			}
			failures := h.try(t, tc)
			if len(failures) == 0 || strings.Contains(failures[0], "did not finish") {
				t.Fatalf("%s did not catch it: %q", name, failures)
			}
			t.Logf("%.300s", failures[0])
			testkit.Eventually(t, "the sandboxes to be deleted", func() bool {
				for _, err := range service.List(t.Context(), nil) {
					testkit.OK(t, err)
					return false
				}
				return true
			})
		})
	}
}

// With no mistake the same providers pass, so each is caught for its mistake alone.
func TestUnbrokenProvidersPass(t *testing.T) {
	testkit.Slow(t)
	TestProvider(t, mistake("").providerHarness(false, new(providers.Provider)))
	TestSandbox(t, mistake("").providerHarness(true, new(providers.Provider)))
}

// providerHarness wraps the local provider if commands must be real, and otherwise the fake.
func (m mistake) providerHarness(shell bool, service *providers.Provider) ProviderHarness {
	var loseReply atomic.Bool
	wrap := func(p providers.Provider) providers.Provider { return &brokenProvider{p, m, random.Hex(4), &loseReply} }
	if shell {
		return ProviderHarness{
			Abilities: Suspend | Shell | Strict | LoseReply,
			New: func(t *testing.T) ProviderFixture {
				cfg := local.Config{Dir: t.TempDir(), Unconfined: !testkit.HaveBubblewrap()}
				*service = testkit.Must(local.New(t.Context(), cfg))(t)
				return ProviderFixture{Provider: wrap(*service), Second: wrap(*service), LoseReply: func() {
					loseReply.Store(true)
				}}
			},
		}
	}
	failing := func(err error) providers.Provider {
		cloud := fake.New(fake.Config{})
		cloud.Inject(fake.Fault{Err: err})
		return wrap(cloud.Provider("account"))
	}
	return ProviderHarness{
		Abilities: Suspend | Strict | OtherAccount | Unauthorized | Unreachable | OverCapacity,
		New: func(*testing.T) ProviderFixture {
			cloud := fake.New(fake.Config{PageSize: 2})
			*service = cloud.Provider("account")
			return ProviderFixture{
				Provider:     wrap(*service),
				Second:       wrap(*service),
				OtherAccount: wrap(cloud.Provider("other")),
				Unauthorized: failing(
					providers.ErrUnauthorized,
				),
				Unreachable:  failing(providers.ErrUnavailable),
				OverCapacity: failing(providers.ErrCapacity),
			}
		},
	}
}

type brokenProvider struct {
	providers.Provider
	mistake
	name      string
	loseReply *atomic.Bool
}

func (p *brokenProvider) Identity(ctx context.Context) (providers.Identity, error) {
	switch p.mistake {
	case "identity per value":
		return providers.Identity{Kind: "broken", Account: p.name}, nil
	case "identity per service":
		return providers.Identity{Kind: "broken", Account: "api.example.com"}, nil
	}
	return p.Provider.Identity(ctx)
}

func (p *brokenProvider) Create(ctx context.Context, spec providers.Spec) (providers.Info, error) {
	switch p.mistake {
	case "spec's variables dropped":
		spec.Env = nil
	case "annotations dropped":
		spec.Annotations = nil
	case "options ignored":
		spec.Options = nil
	}
	info, err := p.Provider.Create(ctx, spec)
	if err != nil && p.mistake == "quota read as an outage" {
		err = errors.New(err.Error())
	}
	return info, err
}

func (p *brokenProvider) Inspect(ctx context.Context, id string) (providers.Info, error) {
	info, err := p.Provider.Inspect(ctx, id)
	switch {
	case p.mistake == "inspect wakes":
		_, _ = p.Provider.Connect(ctx, id)
	case p.mistake == "any error read as not-found" && err != nil:
		err = providers.ErrNotFound
	}
	return info, err
}

func (p *brokenProvider) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	s, err := p.Provider.Connect(ctx, id)
	return &brokenSandbox{laxSandbox{s, p.mistake}, p}, err
}

func (p *brokenProvider) Suspend(ctx context.Context, id string) error {
	switch info, _ := p.Provider.Inspect(ctx, id); {
	case p.mistake == "suspend lost":
		return errors.ErrUnsupported
	case p.mistake == "suspend not repeatable" && info.State == providers.Suspended:
		return errors.New("409: already paused")
	case p.mistake == "suspend loses files":
		s, _ := p.Provider.Connect(ctx, id)
		emptyOut(ctx, s)
	}
	return p.Provider.Suspend(ctx, id)
}

func emptyOut(ctx context.Context, s providers.Sandbox) {
	infos, _ := s.ReadDir(ctx, ".")
	for _, info := range infos {
		_ = s.RemoveAll(ctx, info.Name)
	}
}

func (p *brokenProvider) Delete(ctx context.Context, id string) error {
	if p.mistake == "delete returns on acceptance" {
		time.AfterFunc(500*time.Millisecond, func() { _ = p.Provider.Delete(context.Background(), id) })
		return errOf(p.Inspect(ctx, id))
	}
	err := p.Provider.Delete(ctx, id)
	if p.mistake == "swallowed delete error" ||
		p.mistake == "repeated delete succeeds" && errors.Is(err, providers.ErrNotFound) {
		return nil
	}
	return err
}

func (p *brokenProvider) List(ctx context.Context, labels map[string]string) iter.Seq2[providers.Info, error] {
	if p.mistake == "only one label filtered" {
		labels = map[string]string{runLabel: labels[runLabel]}
	}
	return func(yield func(providers.Info, error) bool) {
		n := 0
		for info, err := range p.Provider.List(ctx, labels) {
			n++
			if !yield(info, err) || n == 2 && p.mistake == "only the first page" {
				return
			}
		}
	}
}

type brokenSandbox struct {
	providers.Sandbox
	p *brokenProvider
}

func (s *brokenSandbox) Exec(ctx context.Context, cmd providers.Command) (providers.Result, error) {
	stdout := providerkit.OrDiscard(cmd.Stdout)
	switch s.p.mistake {
	case "arguments joined":
		cmd.Shell, cmd.Args = cmd.Shell+strings.Join(cmd.Args, " "), nil
	case "variables dropped":
		cmd.Env = nil
	case "streams merged":
		cmd.Stderr = cmd.Stdout
	case "stdin error read as EOF":
		if cmd.Stdin != nil {
			data, _ := io.ReadAll(cmd.Stdin)
			cmd.Stdin = bytes.NewReader(data)
		}
	case "output as text":
		cmd.Stdout = providerkit.WriterFunc(func(b []byte) (int, error) {
			return len(b), errOf(stdout.Write(bytes.ToValidUTF8(b, []byte("?"))))
		})
	case "output held until exit":
		var held bytes.Buffer
		cmd.Stdout = &held
		defer held.WriteTo(stdout) //nolint:errcheck // the mistake is elsewhere
	case "cancel only disconnects":
		if strings.Contains(cmd.Shell, "trap") {
			go s.Sandbox.Exec(context.WithoutCancel(ctx), cmd) //nolint:errcheck // ends when the sandbox is deleted
			<-ctx.Done()
			return providers.Result{}, ctx.Err()
		}
	}
	result, err := s.Sandbox.Exec(ctx, cmd)
	if s.p.loseReply.Swap(false) {
		err = io.ErrUnexpectedEOF
	}
	switch {
	case s.p.mistake == "non-zero exit is an error" && result.ExitCode != 0:
		err = errors.New("command failed")
	case s.p.mistake == "failed command resent" && result.ExitCode > 128,
		s.p.mistake == "resent after a lost reply" && err != nil:
		return s.Sandbox.Exec(ctx, cmd)
	}
	return result, err
}

func (s *brokenSandbox) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	f, err := s.Sandbox.Open(ctx, name)
	switch {
	case s.p.mistake == "missing file read as missing sandbox" && errors.Is(err, fs.ErrNotExist):
		return nil, errors.Join(err, providers.ErrNotFound)
	case s.p.mistake == "cut download ends cleanly" && err == nil:
		return providerkit.ReadCloser{Closer: f, Reader: providerkit.ReaderFunc(func(b []byte) (int, error) {
			if n, err := f.Read(b); err == nil {
				return n, nil
			}
			return 0, io.EOF
		})}, nil
	}
	return f, err
}

func (s *brokenSandbox) Write(ctx context.Context, name string, r io.Reader, mode fs.FileMode) error {
	switch s.p.mistake {
	case "mode ignored":
		mode = 0o644
	case "names trimmed":
		name = strings.TrimSuffix(name, " ")
	case "write in place":
		_ = s.Sandbox.Write(ctx, name, strings.NewReader(""), mode)
	}
	return s.Sandbox.Write(ctx, name, r, mode)
}

func (s *brokenSandbox) RemoveAll(ctx context.Context, name string) error {
	if name == "" && s.p.mistake == "empty path removes all" {
		emptyOut(ctx, s)
		return nil
	}
	return s.Sandbox.RemoveAll(ctx, name)
}
