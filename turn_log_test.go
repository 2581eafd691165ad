package sandbind_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/internal/calllog"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/toolkit"
)

func TestADeleteErasesTheCallsOfATurnThatHasNoSandbox(t *testing.T) {
	search := sandbind.Func("search", "Search.", func(context.Context, struct{}) (string, error) { return "", nil })
	onFake(t, func(cfg *sandbind.Config) { cfg.Functions = []sandbind.Function{search.AlsoAsTool()} }, func(w *world) {
		mayEnd := make(chan struct{})
		done := make(chan error)
		go func() {
			done <- w.Turn(w.Context(), chat, "1", func(ctx context.Context, turn *sandbind.Turn) error {
				_, err := turn.Call(ctx, toolkit.Call{Name: "app_search", Arguments: []byte("{}")})
				<-mayEnd
				return err
			})
		}()
		synctest.Wait()
		OK(w, w.replica(nil).Delete(w.Context(), chat))
		close(mayEnd)
		<-done
		Equal(w, "the calls", len(Must(calllog.Read(w.Context(), w.cfg.Backups.Storage, chat, 10))(w)), 0)
	})
}

func TestTheLogMasksASecretThatStartsWithAnother(t *testing.T) {
	variables := map[string]string{"LONG": strings.Repeat("x", 30) + "-tail"}
	for length := 8; length < 30; length++ {
		variables[fmt.Sprint("SHORT", length)] = strings.Repeat("x", length)
	}
	edit := func(cfg *sandbind.Config) {
		cfg.EnvVars = func(context.Context, sandbind.Key) (map[string]string, error) { return variables, nil }
	}
	onFake(t, edit, func(w *world) {
		w.say("1", variables["LONG"])
		calls := Must(calllog.Read(w.Context(), w.cfg.Backups.Storage, chat, 1))(w)
		Equal(w, "the input", calls[0].Input, "[secret LONG]")
	})
}
