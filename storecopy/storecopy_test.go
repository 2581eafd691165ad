package storecopy_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/storecopy"
)

func join(t testing.TB, store binding.Store) error {
	m, err := lifecycle.New(t.Context(), store, lifecycle.Config{
		Namespace:    "app",
		Environments: []lifecycle.Environment{{Name: "main", Provider: fake.New(fake.Config{}).Provider("a")}},
	})
	if err != nil {
		return err
	}
	return m.Close(t.Context())
}

func key(i int) binding.Key { return binding.Key{Tenant: "é<", Session: fmt.Sprint(i)} }

func deployment(t testing.TB) binding.Store {
	store := memstore.New()
	OK(t, join(t, store))
	for i := range 3 {
		OK(t, store.Put(t.Context(), Record(key(i)), ""))
	}
	return store
}

func export(t testing.TB, store binding.Store) string {
	var out strings.Builder
	Must(storecopy.Export(t.Context(), &out, store))(t)
	return out.String()
}

func sorted(export string) string { return strings.Join(slices.Sorted(strings.Lines(export)), "") }

func TestCopyIsRepeatableAndOverwritesNothingUnasked(t *testing.T) {
	ctx, src, dst := t.Context(), deployment(t), memstore.New()
	for range 2 {
		Equal(t, "report", Must(storecopy.Copy(ctx, dst, src, nil))(t), storecopy.Report{Records: 3, Settings: 2})
	}
	Equal(t, "the copy", sorted(export(t, dst)), sorted(export(t, src)))
	opts := &storecopy.Options{Overwrite: true}
	Is(t, Err(storecopy.Copy(ctx, deployment(t), src, opts)), storecopy.ErrOtherDeployment)

	OK(t, dst.Put(ctx, Record(key(9)), ""))
	OK(t, dst.Put(ctx, Record(key(0)), Must(dst.Get(ctx, key(0)))(t).Revision))
	OK(t, dst.SwapSetting(ctx, "retired/x", "", "yes"))
	Is(t, Err(storecopy.Copy(ctx, dst, src, nil)), storecopy.ErrDiverged)
	Must(dst.Get(ctx, key(9)))(t)
	Must(storecopy.Copy(ctx, dst, src, &storecopy.Options{Overwrite: true}))(t)
	Equal(t, "the copy", sorted(export(t, dst)), sorted(export(t, src)))
}

type onPut struct {
	binding.Store
	put func(binding.Binding) error
}

func (s onPut) Put(_ context.Context, b binding.Binding, _ binding.Revision) error { return s.put(b) }

func TestUnfinishedCopyIsNoticedAndCannotBeUsed(t *testing.T) {
	ctx := t.Context()
	for cause, put := range map[string]func(src, dst binding.Store, b binding.Binding) error{
		"does not hold": func(binding.Store, binding.Store, binding.Binding) error { return nil },
		"deadline":      func(binding.Store, binding.Store, binding.Binding) error { return context.DeadlineExceeded },
		"still being written": func(src, dst binding.Store, b binding.Binding) error {
			OK(t, src.Put(ctx, Record(b.Key), b.Revision))
			return dst.Put(ctx, b, "")
		},
	} {
		src, dst := deployment(t), memstore.New()
		Mentions(t, Err(storecopy.Copy(ctx, onPut{dst, func(b binding.Binding) error {
			return put(src, dst, b)
		}}, src, nil)), cause)
		Mentions(t, join(t, dst), "has not finished")
		Must(storecopy.Copy(ctx, dst, src, nil))(t)
		OK(t, join(t, dst))
	}
	src, held := deployment(t), Record(key(9))
	held.Entries[0].Holds = []binding.Hold{{ID: "h", Owner: "o", ExpiresAt: time.Now().Add(time.Hour)}}
	OK(t, src.Put(ctx, held, ""))
	Is(t, Err(storecopy.Copy(ctx, memstore.New(), src, nil)), storecopy.ErrSourceInUse)

	keptAwake := Record(key(9))
	keptAwake.Entries[0].KeepAwake = &binding.KeepAwake{Until: time.Now().Add(time.Hour)}
	OK(t, src.Put(ctx, keptAwake, held.Revision))
	Is(t, Err(storecopy.Copy(ctx, memstore.New(), src, nil)), storecopy.ErrSourceInUse)
}

func TestImportTakesAnyLineEnds(t *testing.T) {
	good := export(t, deployment(t))
	utf16 := Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(good))(t)
	for _, text := range []string{good, "\ufeff" + strings.ReplaceAll(good, "\n", "\r\n \r\n"), "\n" + strings.TrimSpace(good), utf16} {
		dst := memstore.New()
		Must(storecopy.Import(t.Context(), dst, strings.NewReader(text), nil))(t)
		Equal(t, "the import", sorted(export(t, dst)), sorted(good))
	}
}

func TestImportNamesTheCauseOfALineThatDoesNotParse(t *testing.T) {
	good := export(t, deployment(t))
	unmarked := Must(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().String(good))(t)
	latin1 := strings.Replace(good, `"tenant":"`, `"tenant":"`+"\xe9", 1)
	Mentions(t, storecopy.Verify(strings.NewReader(latin1)), "it is not UTF-8")
	err := storecopy.Verify(strings.NewReader(unmarked))
	Mentions(t, err, "line 1: it is not a line of a sandbind export")
	Mentions(t, err, "JSON in UTF-8")
	Mentions(t, err, `invalid character '\x00'`)
}

func TestDamagedImportNamesTheLineAndChangesNothing(t *testing.T) {
	lines := slices.Collect(strings.Lines(export(t, deployment(t))))
	with := func(sixth string) string { return strings.Join(lines[:5], "") + sixth + lines[6] }
	for want, text := range map[string]string{
		"line 6: it is not":         with(lines[5][:50] + "\n"),
		"line 6: it does not match": with(strings.Replace(lines[5], "sandbox-", "sandbax-", 1)),
		"line 6: session":           with(lines[4]),
		"line 6: the export should": with(""),
		"line 6: bufio":             with(strings.Repeat("x", 1<<20)),
		"line 7: the file stops":    strings.Join(lines[:6], ""),
		"line 1: a line of type":    strings.Join(lines[1:], ""),
		"line 1: the file stops":    "",
	} {
		dst := memstore.New()
		Mentions(t, Err(storecopy.Import(t.Context(), dst, bytes.NewReader([]byte(text)), nil)), want)
		Equal(t, "what was written", Must(storecopy.Copy(t.Context(), memstore.New(), dst, nil))(t), storecopy.Report{})
	}
}
