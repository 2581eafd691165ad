package python_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/toolkit/python"
	"github.com/sandbind/sandbind/workspace"
)

// session is a conversation whose manager has no backups attached, so that a sleep has to save by itself.
type session struct {
	testing.TB
	manager *lifecycle.Manager
	key     binding.Key
	backups workspace.Backups
	lease   *lifecycle.Lease
	program string
}

func newSession(t testing.TB, p providers.Provider, program string) *session {
	NeedGNUTools(t)
	NeedProgram(t, program)
	s := &session{
		TB:      t,
		key:     binding.Key{Tenant: "acme", Session: random.Hex(8)},
		backups: workspace.Backups{Storage: workspace.Memory(), Incremental: true},
		program: program,
	}
	s.manager = Must(lifecycle.New(t.Context(), memstore.New(), lifecycle.Config{
		Namespace:    "test",
		Logger:       slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{{Name: "here", Provider: p}},
	}))(t)
	t.Cleanup(func() {
		s.lease.Release()
		OK(t, s.manager.Close(context.Background()))
	})
	s.nextTurn(func() {})
	return s
}

func (s *session) nextTurn(between func(), options ...lifecycle.AcquireOption) {
	s.lease.Release()
	between()
	s.lease = Must(s.manager.Acquire(s.Context(), s.key, options...))(s)
}

func (s *session) put(name, content string) {
	OK(s, s.lease.Write(s.Context(), name, strings.NewReader(content), 0o644))
}

func (s *session) run(code string) python.Result {
	s.Helper()
	return Must(python.Run(s.Context(), s.lease, python.Cell{Code: code, Program: s.program}))(s)
}

func (s *session) want(code, want string) python.Result {
	s.Helper()
	r := s.run(code)
	if got := shown(r); got != want {
		s.Errorf("%s\ngave %q, want %q\n%+v %+v", code, got, want, r.Exception, r.Restart)
	}
	return r
}

func (s *session) sleep() { s.nextTurn(func() { OK(s, s.manager.Suspend(s.Context(), s.key)) }) }

// rewind goes back to before a cell that spoils everything.
func (s *session) rewind() {
	label := random.Hex(8)
	Must(s.backups.Checkpoint(s.Context(), s.lease, label))(s)
	s.run("%reset\n__import__('os').chdir('/')")
	s.nextTurn(func() { OK(s, s.backups.Rewind(s.Context(), s.manager, s.key, label, nil)) })
}

// kill ends Python, and with everything also the process that would save its variables.
func (s *session) kill(everything bool) {
	pid := s.run("__import__('os').getpid()").Value
	script := "kill -9 " + pid
	if everything {
		script = "pkill -9 -s " + pid
	}
	s.shell(script + "; while kill -0 " + pid + "; do sleep 0.01; done")
}

// shell runs a command beside Python, which on the local provider an Exec is not.
func (s *session) shell(script string) {
	name := random.Hex(8)
	Must(process.Start(s.Context(), s.lease, name, process.Spec{Shell: script}))(s)
	Must(process.Wait(s.Context(), s.lease, name))(s)
}

// has reports whether the session's Python has a package.
func (s *session) has(module string) bool {
	return s.run("__import__('importlib.util').util.find_spec('"+module+"') is not None").Value == "True"
}
