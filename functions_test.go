package sandbind_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/python"
)

type query struct {
	Query string   `json:"query"           jsonschema:"Words to look for."`
	TopK  int      `json:"top_k,omitempty"`
	Tags  []string `json:"tags,omitempty"`
	Exact bool     `json:"exact,omitempty"`
}

type hit struct {
	Tenant string   `json:"tenant"`
	Asked  query    `json:"asked"`
	Links  []string `json:"links"`
}

var search = sandbind.Func("search", "Search the documents.", func(ctx context.Context, q query) (hits []hit, _ error) {
	switch q.Query {
	case "nothing":
		return nil, nil
	case "visible":
		return nil, fmt.Errorf("at db-password: %w", sandbind.Visible(errors.New("the index is rebuilding")))
	case "hidden":
		return nil, errors.New("db-password")
	case "panic":
		panic("db-password")
	case "huge":
		q.Query = strings.Repeat("a", 9<<20)
	}
	return []hit{{Tenant: sandbind.KeyOf(ctx).Tenant, Asked: q}}, nil
})

func offering(all ...sandbind.Function) func(*sandbind.Config) {
	return func(cfg *sandbind.Config) { cfg.Functions = all }
}

func TestCodeCallsTheHostsFunctions(t *testing.T) {
	onReal(t, testproviders.Usual, offering(search), func(w *world) {
		Contains(w, w.run("1",
			cell(`import app
from app import search
print(search(query="é\x00'$(x)", top_k=2**53 + 1), search("nothing"))`),
			shell(`app search --query 007 --top-k=3 --tags a --tags '[b' --exact; echo '{"query": "-"}' | app search -
python3 -c 'import app; print(app.search(query="child")[0]["tenant"])'`)),
			`[{'tenant': 'acme', 'asked': {'query': "é\x00'$(x)", 'top_k': 9007199254740993}, 'links': []}] []`,
			`"asked":{"query":"007","top_k":3,"tags":["a","[b"],"exact":true}`, `"asked":{"query":"-"}`, "\nacme\n")

		OK(w, w.cfg.Provider.Delete(w.Context(), w.sandbox().ID))
		Contains(
			w,
			w.run("2", cell("search('nothing'), app.search is search")),
			"came back: app, search.",
			"]\n([], True)",
		)
	})
}

func TestFunctionsWorkFromThreadsAndProcesses(t *testing.T) {
	var running, most atomic.Int64
	all := make(chan struct{})
	var once sync.Once
	meet := sandbind.Func("meet", "", func(_ context.Context, _ struct{}) (any, error) {
		defer running.Add(-1)
		if n := running.Add(1); n >= 4 {
			most.Store(max(most.Load(), n))
			once.Do(func() { close(all) })
		}
		<-all
		return nil, nil
	})
	edit := func(cfg *sandbind.Config) {
		cfg.Functions = []sandbind.Function{search, meet}
		cfg.FunctionsAtOnce = 4
	}
	onReal(t, onlyLocal, edit, func(w *world) {
		Contains(w, w.run("1", cell(`import app, asyncio, multiprocessing, numpy
print(await asyncio.gather(*[asyncio.to_thread(app.meet) for _ in range(3)], asyncio.to_thread(lambda: app.search('nothing') or app.meet())))
print(len(await asyncio.gather(*[asyncio.to_thread(app.meet) for _ in range(50)])))
for way in 'fork', 'spawn':
    with multiprocessing.get_context(way).Pool(2) as pool: print(pool.map(app.search, ['nothing'] * 2))
print(app.search('a', top_k=numpy.int64(3), tags=numpy.array(['t']), exact=None)[0]['asked'])
help(app.search)`), shell("app --help; app search --help")),
			"[None, None, None, None]\n50\n[[], []]\n[[], []]\n{'query': 'a', 'top_k': 3, 'tags': ['t']}",
			"search(*, query, top_k=None", "Search the documents.", "query: Words to look for.", "meet() -> Any")
		Equal(w, "the most at once", most.Load(), 4)
	})
}

func TestEachFailureOfAFunctionSaysWhich(t *testing.T) {
	var logged safeBuffer
	edit := func(cfg *sandbind.Config) {
		slow := sandbind.Func("slow", "", func(ctx context.Context, _ struct{}) (int, error) {
			<-ctx.Done()
			return 0, ctx.Err()
		})
		cfg.Functions = []sandbind.Function{search, slow.WithTimeout(time.Millisecond)}
		cfg.MaxFunctionCalls = 8
		cfg.Logger = slog.New(slog.NewTextHandler(&logged, nil))
	}
	onReal(t, onlyLocal, edit, func(w *world) {
		printed := w.run("1", shell("app search --qeury a; app none; app search a b"), cell(`import app
for code in '''search() | search(query=1) | search(query=object()) | search('visible') | search('hidden') | search('panic') | slow()
    | search('a' * 2**20) | search('a', tags=['a'] * 50_000) | search('huge') | search('one too many') | other'''.split('|'):
    try: eval('app.' + code.strip())
    except Exception as error: print(type(error).__name__, error)`))
		Contains(
			w,
			printed,
			`app: BadArguments`,
			`"qeury"`,
			`no function "none"`,
			`"a" is no flag`,
			`BadArguments validating root: required: missing properties: ["query"]. It is search(query: str, top_k: int = None`,
			`want "string"`,
			"BadArguments search: a object is not",
			"Failed the index is rebuilding\nFailed search has failed",
			"Panicked search has crashed",
			"Timeout slow took over 1ms",
			"OverLimit the arguments",
			"OverLimit search has run",
			"OverLimit a message may make 8",
			"AttributeError the application has no function 'other'",
		)
		Equal(w, "whether a hidden text is shown", strings.Contains(printed, "db-password"), false)
		Contains(w, logged.String(), "a function failed", "a function panicked", "db-password")
		Equal(w, "the next message's call", w.run("2", cell("app.search('nothing')")), "[]\n")
	})
}

type safeBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *safeBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(data)
}

func (b *safeBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func TestFunctionsLastOnlyForTheirTurn(t *testing.T) {
	started, ended := make(chan struct{}), make(chan struct{})
	hang := sandbind.Func("hang", "", func(ctx context.Context, _ struct{}) (any, error) {
		started <- struct{}{}
		<-ctx.Done()
		ended <- struct{}{}
		return nil, nil
	})
	onReal(t, onlyLocal, offering(search, hang), func(w *world) {
		done := make(chan answer)
		go func() { done <- w.try(chat, "1", cell("import app; app.hang()")) }()
		<-started
		OK(w, w.replica(nil).Stop(w.Context(), chat))
		<-ended
		Is(w, (<-done).err, sandbind.ErrStopped)

		lease := Must(w.Manager().Acquire(w.Context(), chat))(w)
		between := Must(python.Run(w.Context(), lease, python.Cell{Code: "app.search('a')"}))(w)
		lease.Release()
		Contains(w, between.Exception.Traceback, "Unavailable", "only while a message is being answered")

		// The function ends with its caller, and the turn goes on after its guest has been killed.
		OK(w, w.Turn(w.Context(), chat, "2", func(ctx context.Context, turn *sandbind.Turn) error {
			callCtx, cancel := context.WithCancel(ctx)
			go func() { <-started; cancel() }()
			Is(w, Err(turn.Call(callCtx, cell("app.hang()"))), context.Canceled)
			<-ended
			_, _ = turn.Call(ctx, shell("pkill -9 guest"))
			result, err := turn.Call(ctx, shell("app search --query nothing"))
			Contains(w, result.Text, "[]\n[Exit code 0.]")
			return err
		}))
	})
}

func TestSessionsGetTheirOwnFunctionsAndTools(t *testing.T) {
	forAcme := func(cfg *sandbind.Config) {
		cfg.FunctionsFor = func(_ context.Context, key sandbind.Key) ([]sandbind.Function, error) {
			if key.Tenant != "acme" {
				return nil, nil
			}
			return []sandbind.Function{search.AlsoAsTool()}, nil
		}
	}
	onFake(t, forAcme, func(w *world) {
		other := sandbind.Key{Tenant: "other", Session: "chat"}
		tools := Must(w.Tools(w.Context(), chat))(w)
		Contains(
			w,
			tools[0].Description,
			"`import app`",
			`search(query: str, top_k: int = None, tags: list[str] = None, exact: bool = None) -> list[{"tenant": str,`,
		)
		Contains(w, tools[1].Description, "`app NAME --argument VALUE`")
		Equal(w, "the last tool", tools[len(tools)-1].Name, "app_search")
		Equal(
			w,
			"whether another tenant hears of it",
			strings.Contains(fmt.Sprint(Must(w.Tools(w.Context(), other))(w)), "import app"),
			false,
		)

		OK(w, w.Turn(w.Context(), chat, "1", func(ctx context.Context, turn *sandbind.Turn) error {
			for arguments, want := range map[string]string{`{"query": "a", "top_k": null}`: `[{"tenant":"acme"`, `{}`: "missing"} {
				Contains(
					w,
					Must(turn.Call(ctx, toolkit.Call{Name: "app_search", Arguments: []byte(arguments)}))(w).Text,
					want,
				)
			}
			return nil
		}))
		Equal(w, "provider calls", w.cloud.Calls(fake.OpAny), 0)
	})
}

func TestAFunctionThatCannotWorkIsRefusedAtOpen(t *testing.T) {
	type tagged struct {
		query `json:"inner"`
	}
	none := func(context.Context, struct{}) (int, error) { return 0, nil }
	for want, all := range map[string][]sandbind.Function{
		"Python's keywords":       {sandbind.Func("import", "", none)},
		"another has that name":   {search, search},
		"must be a struct":        {sandbind.Func("f", "", func(context.Context, string) (int, error) { return 0, nil })},
		"give the embedded field": {sandbind.Func("f", "", func(context.Context, tagged) (int, error) { return 0, nil })},
		"zero Function":           {{}},
	} {
		cfg := sandbind.Config{Dir: t.TempDir(), Provider: fake.New(fake.Config{}).Provider("a"), Functions: all}
		Mentions(t, Err(sandbind.Open(t.Context(), cfg)), want)
	}
}

func TestTypesThatChooseTheirOwnJSON(t *testing.T) {
	type values struct {
		Address netip.Addr      `json:"address"`
		Large   *big.Int        `json:"large"`
		Absent  json.RawMessage `json:"absent,omitempty"`
	}
	echo := sandbind.Func("echo", "", func(_ context.Context, in values) (values, error) { return in, nil })
	onReal(t, onlyLocal, offering(search, echo), func(w *world) {
		Contains(w, w.run("1",
			cell("import app; help(app.echo); app.echo('10.0.0.1', 10**30)"),
			shell(`app search --query a --tags '["x"]' --tags y; app search --query --exact
mkdir app; echo 'print("my own")' >app/main.py; python3 -m app.main`)),
			"echo(address: str, large: Any", "{'address': '10.0.0.1', 'large': 1000000000000000000000000000000}",
			`"tags":["x","y"]`, "--query has no value", "my own\n")
	})
}

func TestAFunctionThatNeverReturnsHangsNoOtherCall(t *testing.T) {
	stuck := sandbind.Func("stuck", "", func(context.Context, struct{}) (any, error) {
		<-t.Context().Done()
		return nil, nil
	})
	edit := func(cfg *sandbind.Config) {
		cfg.Functions = []sandbind.Function{stuck.WithTimeout(50 * time.Millisecond)}
		cfg.FunctionsAtOnce = 1
	}
	onReal(t, onlyLocal, edit, func(w *world) {
		Contains(w, w.run("1", shell("app stuck; app stuck")), "took over", "earlier calls that timed out")
	})
}
