package docker_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/workspace"
)

// conversation is a model's calls on one session.
type conversation struct {
	*testing.T
	m     *lifecycle.Manager
	kit   *toolkit.Kit
	lease *lifecycle.Lease

	mu     sync.Mutex
	events []string
}

func converse(t *testing.T, p providers.Provider, tools toolkit.Config, changes ...change) *conversation {
	c := &conversation{T: t, kit: Must(toolkit.New(tools))(t)}
	c.m = manage(t, memstore.New(), p, append(changes, func(cfg *lifecycle.Config) {
		workspace.Backups{Storage: workspace.Memory(), Incremental: true}.Attach(cfg)
		cfg.OnEvent = func(e lifecycle.Event) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.events = append(c.events, fmt.Sprintln(e.Kind, e.Err))
		}
	})...)
	c.nextTurn(func() {})
	return c
}

func (c *conversation) nextTurn(between func()) {
	c.lease.Release()
	between()
	c.lease = Must(c.m.Acquire(c.Context(), chat))(c)
}

func (c *conversation) call(tool, argument, value string) toolkit.Result {
	c.Helper()
	arguments := Must(json.Marshal(map[string]string{argument: value}))(c)
	return Must(c.kit.Call(c.Context(), c.lease, toolkit.Call{Name: tool, Arguments: arguments}))(c)
}

func (c *conversation) python(code string) string { return c.call("python", "code", code).Text }
func (c *conversation) shell(line string) string  { return c.call("shell", "command", line).Text }

func (c *conversation) heardEvents() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.Join(c.events, "")
}

var patient = toolkit.Config{YieldAfter: 5 * time.Minute}

func TestAPythonConversationThroughASleepAndAPrune(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	c := converse(t, e.Provider(), patient)
	c.python("total = 41; open('notes.txt', 'w').write('kept')")
	sleep := func() { OK(t, c.m.Suspend(t.Context(), chat)) }
	const afresh = "outside the workspace"

	c.nextTurn(sleep)
	said := c.python("total += 1; total, open('notes.txt').read()")
	Contains(t, said, "came back: total", "(42, 'kept')")
	Equal(t, "it says that other files are gone: "+said, strings.Contains(said, afresh), e.IsGVisor())

	c.nextTurn(func() {
		sleep()
		removeContainer(t, e, c.lease.ID())
	})
	Contains(t, c.python("total, open('notes.txt').read()"), afresh, "(42, 'kept')")
	Equal(t, "the next call", c.python("total"), "42")
}

func TestTheModelHearsWhyItsSandboxWasStopped(t *testing.T) {
	t.Parallel()
	p := testdocker.Need(t).Provider()
	c := converse(t, p, patient, withSpec(providers.Spec{Options: docker.Options{Disk: smallDisk}}))
	const why = "because it went over its disk limit of 16 MiB"
	result := c.call("shell", "command", fill)
	Equal(t, "it is an error", result.IsError, true)
	Contains(t, result.Text, why, "ended before it had finished", `"f1"`)
	Equal(t, "it hears again", strings.Contains(c.shell("rm f*"), why), false)

	shell(t, c.lease, "("+fill+") >/dev/null 2>&1 &")
	c.nextTurn(func() {
		Eventually(t, "a stop between turns", func() bool {
			return Must(p.Inspect(t.Context(), c.lease.ID()))(t).Halt != nil
		})
	})
	Contains(t, c.shell("rm f*"), why)
	Eventually(t, "an event for each", func() bool {
		return strings.Count(c.heardEvents(), "halted the sandbox was stopped "+why) == 2
	})
}

// slowProxy leads to the engine, and makes each request wait.
func slowProxy(t *testing.T, e *testdocker.Engine, delay func(*http.Request) time.Duration) providers.Provider {
	engine := proxyTo(e)
	at := newAddress(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(delay(r))
		engine.ServeHTTP(w, r)
	}))
	return e.ProviderThrough(at.client(t))
}

func TestACancelThatTheEngineDelaysStopsNothingElse(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	var stalling atomic.Bool
	s := open(t, slowProxy(t, e, func(r *http.Request) time.Duration {
		if strings.HasSuffix(route(r), "/exec") && stalling.Swap(false) {
			return 17 * time.Second // longer than a caller is kept waiting
		}
		return 0
	}), providers.Spec{})
	shell(t, s, "sleep 601 >/dev/null 2>&1 &")
	started := startedAt(t, e, s)

	ctx, cancel := context.WithCancel(t.Context())
	cmd := providers.Command{Shell: "echo; exec sleep 602", Stdout: providerkit.WriterFunc(func(p []byte) (int, error) {
		stalling.Store(true)
		cancel()
		return len(p), nil
	})}
	_, err := s.Exec(ctx, cmd)
	Is(t, err, context.Canceled)
	Eventually(t, "only the cancelled command to end", func() bool {
		return shell(t, s, "echo $(pgrep -af '^sleep 60[12]' | cut -d' ' -f3)") == "601"
	})
	Equal(t, "when it started", startedAt(t, e, s), started)
}

func TestAConversationOnASlowAndBusyHost(t *testing.T) {
	if Scale(0, 1) == 0 {
		t.Skip("set SANDBIND_TEST_LARGE; TestACancelThatTheEngineDelaysStopsNothingElse is the small version")
	}
	e := testdocker.Need(t)
	for range 8 {
		shell(
			t,
			open(t, e.Provider(), providers.Spec{}),
			"for i in 1 2 3 4; do timeout 1200 sh -c 'while :; do :; done' >/dev/null 2>&1 & done",
		)
	}
	var requests atomic.Int64
	c := converse(t, slowProxy(t, e, func(*http.Request) time.Duration {
		if requests.Add(1)%20 == 0 {
			return 17 * time.Second
		}
		return 500 * time.Millisecond
	}), toolkit.Config{YieldAfter: time.Second})
	started := startedAt(t, e, c.lease)

	Contains(t, c.shell("sleep 1200"), "Still running")
	Equal(t, "a cell", c.python("import pandas; total = 41; total"), "41")
	Contains(t, c.shell("sleep 1200"), "Still running")
	Equal(t, "the next cell", c.python("total + 1"), "42")
	Equal(t, "commands left", shell(t, c.lease, "pgrep -cf '^sleep 1200'"), "2")
	Equal(t, "when it started", startedAt(t, e, c.lease), started)
	Equal(t, "events", c.heardEvents(), "created <nil>\n")
}

func TestAWorkspaceThatIsOverItsLimitComesBack(t *testing.T) {
	t.Parallel()
	e, ctx := testdocker.Need(t), t.Context()
	p := e.Provider()
	// Each write of a fill or of the hook is followed by time for the watch to look.
	pause := func(ctx context.Context, s providers.Sandbox) error {
		return Err(s.Exec(ctx, providers.Command{Shell: "sleep 3"}))
	}
	c := converse(
		t,
		p,
		patient,
		withSpec(providers.Spec{Options: docker.Options{Disk: smallDisk}}),
		func(cfg *lifecycle.Config) {
			cfg.Hooks.AfterFill = func(ctx context.Context, made *lifecycle.Preparation) error {
				return pause(ctx, made.Sandbox)
			}
			cfg.Hooks.Warm = func(ctx context.Context, w lifecycle.Warming) error {
				if !w.Again {
					return nil
				}
				cmd := providers.Command{Shell: "head -c 5000000 /dev/urandom >/var/tmp/warm$$; sleep 3"}
				return Err(w.Sandbox.Exec(ctx, cmd))
			}
		},
	)
	size := 40 << 20
	if e.IsGVisor() { // where holes count
		size = 0
	}
	shell(t, c.lease, fmt.Sprint("ulimit -S -f unlimited; truncate -s ", size, " sparse"))
	Mentions(t, Err(c.lease.Run(ctx, "sh", "-c", strings.ReplaceAll(fill, "zero", "urandom"))), "disk limit")
	const look = "wc -c <sparse; wc -c <f15"

	c.nextTurn(func() { OK(t, c.m.Move(ctx, chat, "", workspace.Transfer)) })
	Equal(t, "after a move", shell(t, c.lease, look), fmt.Sprint(size, "\n1048576"))
	c.nextTurn(func() {
		OK(t, c.m.Suspend(ctx, chat))
		removeContainer(t, e, c.lease.ID())
	})
	Equal(t, "after Warm has run again", shell(t, c.lease, look), fmt.Sprint(size, "\n1048576"))
	Mentions(t, Err(c.lease.Run(ctx, "sh", "-c", "mkdir more; cd more; "+fill)), "disk limit")
}
