package guest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/sandbind/sandbind/internal/guest/wire"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
)

// forged is a sandbox in which a function answers each command, until the command is killed.
type forged struct {
	providers.Sandbox
	answer func(ctx context.Context, stdout io.Writer)
}

func (forged) ID() string      { return "id" }
func (forged) Workdir() string { return "/workspace" }
func (forged) As(any) bool     { return false }

func (s forged) Exec(ctx context.Context, cmd providers.Command) (providers.Result, error) {
	s.answer(ctx, cmd.Stdout)
	return providers.Result{}, ctx.Err()
}

const greeting = wire.Ready + "\n"

// repeating greets, and then sends frames without end.
func repeating(pause time.Duration, frame func(i int64) []byte) forged {
	return forged{answer: func(ctx context.Context, stdout io.Writer) {
		_, _ = io.WriteString(stdout, greeting)
		for i := int64(0); ctx.Err() == nil; i++ {
			_, _ = stdout.Write(frame(i))
			time.Sleep(pause)
		}
	}}
}

func always(frame []byte) func(int64) []byte { return func(int64) []byte { return frame } }

const testOutputLimit = 1 << 20

// ask returns how much output was passed on.
func ask(ctx context.Context, s providers.Sandbox) (passed int, err error) {
	count := func(_ int64, data []byte) error {
		passed += len(data)
		return nil
	}
	_, err = Do(ctx, s, wire.RunCall, wire.Call{}, Options{Output: count, MaxOutput: testOutputLimit})
	return passed, err
}

func TestAGuestThatNeverAnswersIsGivenUp(t *testing.T) {
	oneByte := func(i int64) []byte { return wire.OutputFrame(i, []byte("a")) }
	longResult := wire.Frame(wire.KindResult, make([]byte, 1<<20))
	for name, c := range map[string]struct {
		sandbox forged
		want    error
	}{
		"no greeting":         {forged{answer: func(ctx context.Context, _ io.Writer) { <-ctx.Done() }}, errLate},
		"silence":             {repeating(5*time.Minute, always([]byte("a"))), errSilent},
		"only heartbeats":     {repeating(time.Second, always(wire.Frame(wire.KindAlive))), errLate},
		"a trickle of output": {repeating(time.Second, oneByte), errLate},
		"a trickle of result": {repeating(time.Second, func(i int64) []byte { return longResult[i : i+1] }), errLate},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				Is(t, Err(ask(ctx, c.sandbox)), c.want)
			})
		})
	}
}

func TestAFloodIsRefusedInBoundedMemory(t *testing.T) {
	Slow(t)
	chunk := make([]byte, wire.MaxChunk)
	manyFiles := `{"changes":{"files":[` + strings.Repeat("{},", 1<<20) + `{}]}}`
	for name, frame := range map[string]func(int64) []byte{
		"heartbeats":      always(bytes.Repeat(wire.Frame(wire.KindAlive), 1000)),
		"the same output": always(bytes.Repeat(wire.OutputFrame(0, []byte("a")), 1000)),
		"new output":      func(i int64) []byte { return wire.OutputFrame(i*wire.MaxChunk, chunk) },
		"a huge result":   always(slices.Concat([]byte("r\xff\xff\xff\xff"), chunk)),
		"many values":     always(wire.Frame(wire.KindResult, []byte(manyFiles))),
	} {
		t.Run(name, func(t *testing.T) {
			heap := PeakHeap(func() { Is(t, Err(ask(t.Context(), repeating(0, frame))), errNonsense) })
			if heap > 32<<20 {
				t.Errorf("it took %d MiB", heap>>20)
			}
		})
	}
}

func TestOutputIsPassedOnOnceThoughTheRelayIsCut(t *testing.T) {
	tries := [][]byte{
		wire.OutputFrame(0, []byte("abc")),
		slices.Concat(wire.OutputFrame(0, []byte("abcde")), wire.Frame(wire.KindResult, []byte("{}"))),
	}
	s := forged{answer: func(_ context.Context, stdout io.Writer) {
		_, _ = stdout.Write(append([]byte(greeting), tries[0]...))
		tries = tries[1:]
	}}
	passed, err := ask(t.Context(), s)
	OK(t, err)
	Equal(t, "bytes passed on", passed, 5)
}

func FuzzExchange(f *testing.F) {
	for _, frames := range [][]byte{
		wire.Frame(wire.KindResult, []byte(`{"name":"a","command":{"status":{"state":"exited"}}}`)),
		wire.Frame(wire.KindFailure, []byte(`{"code":"invalid","message":"\u001b[2J"}`)),
		slices.Concat(wire.OutputFrame(1<<60, []byte("a")), wire.OutputFrame(0, []byte("b")), wire.Frame(wire.KindAlive)),
	} {
		f.Add(append([]byte(greeting), frames...))
	}
	for _, line := range []string{"missing Linux x86_64", "missing \x1b", "absent", "newer", "failed \a", ""} {
		f.Add([]byte(line + "\n"))
	}
	f.Fuzz(func(t *testing.T, said []byte) {
		commands := 0
		s := forged{answer: func(_ context.Context, stdout io.Writer) {
			commands++
			_, _ = stdout.Write(said)
		}}
		passed, err := ask(t.Context(), s)
		if passed > len(said) || commands > 5*maxTries {
			t.Errorf("%d bytes of output in %d commands", passed, commands)
		}
		if errors.Is(err, providers.ErrNotFound) || errors.Is(err, providers.ErrNotRunning) {
			t.Errorf("a guest has claimed what only a provider knows: %v", err)
		}
		if err != nil && (len(err.Error()) > 8<<10 || strings.ContainsFunc(err.Error(), unicode.IsControl)) {
			t.Errorf("the error is not fit for a log: %q", err)
		}
	})
}
