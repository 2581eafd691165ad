package sandbind_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/sandbind/sandbind"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/workspace"
)

var chat = sandbind.Key{Tenant: "acme", Session: "chat"}

// world is a deployment. On the fake provider, its shell's command is the name of a file to make, or "hang".
type world struct {
	testing.TB
	*sandbind.Client
	cfg     sandbind.Config
	cloud   *fake.Cloud
	storage *flakyStorage
}

type flakyStorage struct {
	workspace.Storage
	isDown atomic.Bool
}

func (s *flakyStorage) Put(ctx context.Context, name string, r io.Reader) error {
	if s.isDown.Load() {
		return errors.New("the bucket is down")
	}
	return s.Storage.Put(ctx, name, r)
}

func script(ctx context.Context, lease *lifecycle.Lease, call toolkit.Call) (toolkit.Result, error) {
	var arguments struct{ Command string }
	if err := json.Unmarshal(call.Arguments, &arguments); err != nil {
		return toolkit.Result{}, err
	}
	if arguments.Command == "hang" {
		<-ctx.Done()
		return toolkit.Result{}, ctx.Err()
	}
	return toolkit.Result{Text: "done"}, lease.WriteFile(ctx, arguments.Command, nil, 0o644)
}

// onFake runs a test on fake time. edit may be nil.
func onFake(t *testing.T, edit func(*sandbind.Config), test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{TB: t, cloud: fake.New(fake.Config{}), storage: &flakyStorage{Storage: workspace.Memory()}}
		w.cfg = sandbind.Config{
			Store:    memstore.New(),
			Backups:  workspace.Backups{Storage: w.storage},
			Provider: w.cloud.Provider("account"),
			Tools:    toolkit.Config{Script: script},
			Logger:   slog.New(slog.DiscardHandler),
		}
		test(w.replica(edit))
	})
}

// replica opens another client. edit may be nil.
func (w *world) replica(edit func(*sandbind.Config)) *world {
	other := *w
	if edit != nil {
		edit(&other.cfg)
	}
	other.Client = Must(sandbind.Open(w.Context(), other.cfg))(w)
	w.Cleanup(func() { _ = other.Close(context.Background()) })
	return &other
}

func shell(command string) toolkit.Call {
	arguments, _ := json.Marshal(map[string]string{"command": command})
	return toolkit.Call{ID: "call_0", Name: toolkit.Shell, Arguments: arguments}
}

func cell(code string) toolkit.Call {
	arguments, _ := json.Marshal(map[string]string{"code": code})
	return toolkit.Call{ID: "call_0", Name: toolkit.Python, Arguments: arguments}
}

// answer is what came of a turn.
type answer struct {
	// model has the results' texts, and user the notices.
	model, user string
	err         error
}

func (w *world) try(key sandbind.Key, message string, calls ...toolkit.Call) (a answer) {
	turn := new(sandbind.Turn)
	a.err = w.Turn(w.Context(), key, message, func(ctx context.Context, t *sandbind.Turn) error {
		turn = t
		for _, call := range calls {
			result, err := t.Call(ctx, call)
			if err != nil {
				return err
			}
			a.model += result.Text + "\n"
		}
		return nil
	})
	for _, notice := range turn.Notices() {
		a.user += fmt.Sprintf("%s: %s\n", notice.Kind, notice.Text)
	}
	return a
}

// say is a turn of the usual session that must succeed.
func (w *world) say(message string, commands ...string) answer {
	w.Helper()
	var calls []toolkit.Call
	for _, command := range commands {
		calls = append(calls, shell(command))
	}
	a := w.try(chat, message, calls...)
	OK(w, a.err)
	return a
}

// begin starts a turn on fake time, and returns once it is blocked.
func (w *world) begin(key sandbind.Key, message string, calls ...toolkit.Call) <-chan answer {
	done := make(chan answer, 1)
	go func() { done <- w.try(key, message, calls...) }()
	synctest.Wait()
	return done
}

func names(t testing.TB, files fs.FS) string {
	t.Helper()
	var all []string
	for _, entry := range Must(fs.ReadDir(files, "."))(t) {
		all = append(all, entry.Name())
	}
	return strings.Join(all, " ")
}

func (w *world) wantSaved(key sandbind.Key, want string) {
	w.Helper()
	Equal(w, "the saved files", names(w, Must(w.Files(w.Context(), key))(w)), want)
}

// wantFiles looks at the saved files, and then at the sandbox's own.
func (w *world) wantFiles(key sandbind.Key, want string) {
	w.Helper()
	w.wantSaved(key, want)
	lease := Must(
		w.Manager().Acquire(w.Context(), key, lifecycle.Passive(), lifecycle.Checked(), lifecycle.MakeRoom()),
	)(
		w,
	)
	defer lease.Release()
	var all []string
	for _, file := range Must(lease.ReadDir(w.Context(), "."))(w) {
		if file.Name != ".sandbind" {
			all = append(all, file.Name)
		}
	}
	Equal(w, "the sandbox's files", strings.Join(all, " "), want)
}

func (w *world) sandbox() lifecycle.SandboxStatus {
	current, _ := Must(w.Manager().Status(w.Context(), chat))(w).Current()
	return current
}

func (w *world) wantError(err, cause error, retry bool, text string) {
	w.Helper()
	Is(w, err, cause)
	failure, ok := errors.AsType[*sandbind.Error](err)
	Equal(w, "whether it is an Error", ok, true)
	Equal(w, "Retry", failure.Retry, retry)
	Contains(w, failure.Text, text)
}
