package conformance

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// StoreHarness connects [TestStore] to a store.
type StoreHarness struct {
	// New returns an empty store for one case, and uses t to clean it up.
	New func(t *testing.T) StoreFixture
	// Abilities may hold [Reopen] and [Plant].
	Abilities Ability
	// Timeout is the limit for each case. The default is two minutes.
	Timeout time.Duration
}

// StoreFixture is one empty store.
type StoreFixture struct {
	// Store and Second are handles on the same data, as far apart as two processes' would be.
	Store, Second binding.Store
	// Reopen closes both handles, and opens the same data again.
	Reopen func(ctx context.Context) (binding.Store, error)
	// Plant overwrites the encoded bytes of an existing record, and leaves its key, revision and due
	// time as they are.
	Plant func(ctx context.Context, key binding.Key, data []byte) error
}

// TestStore checks a store against every rule of [binding.Store], each in a subtest.
func TestStore(t *testing.T, h StoreHarness) {
	t.Helper()
	runAll(t, h.Abilities, storeCases, h.try)
}

var storeCases = slices.Concat(recordCases, listCases, settingCases, batchCases, concurrentCases)

func (h StoreHarness) try(t *testing.T, tc testCase[*storeCheck]) []string {
	if h.New == nil {
		return []string{"the harness has no New"}
	}
	f := h.New(t)
	if f.Store == nil || f.Second == nil {
		return []string{"the fixture needs both Store and Second"}
	}
	err := checkDeclared(h.Abilities,
		supplied{Reopen, "Reopen", f.Reopen != nil},
		supplied{Plant, "Plant", f.Plant != nil},
	)
	if err != nil {
		return []string{err.Error()}
	}
	return within(cmp.Or(h.Timeout, 2*time.Minute), func(c *check) { tc.run(&storeCheck{c, f}) })
}

type storeCheck struct {
	*check
	StoreFixture
}

var (
	chat  = binding.Key{Tenant: "acme", Session: "chat"}
	epoch = time.Date(2030, 1, 2, 3, 4, 5, 678e6, time.UTC)
)

// record returns a small valid record with a new revision.
func record(key binding.Key) binding.Binding {
	token := binding.NewToken()
	entry := binding.Entry{
		Token:       token,
		ID:          "id-" + string(token),
		Environment: "default",
		Provider:    binding.Provider{Kind: "fake", Account: "account"},
		Labels:      map[string]string{"token": string(token)},
		State:       binding.Ready,
		Reason:      binding.ReasonRequested,
		CreatedAt:   epoch,
	}
	return binding.Binding{Key: key, Revision: binding.NewRevision(), DueAt: epoch, Entries: []binding.Entry{entry}}
}

func (c *storeCheck) handle(i int) binding.Store {
	return []binding.Store{c.Store, c.Second}[i%2]
}

func (c *storeCheck) put(b binding.Binding, prev binding.Revision) binding.Binding {
	c.ok("Put of "+b.Key.String(), c.Store.Put(c.ctx, b, prev))
	return b
}

func (c *storeCheck) create(key binding.Key) binding.Binding { return c.put(record(key), "") }

// holds checks a record through both handles.
func (c *storeCheck) holds(when string, want binding.Binding) {
	for i := range 2 {
		got, err := c.handle(i).Get(c.ctx, want.Key)
		c.ok("Get "+when, err)
		c.equal("the record "+when, want, got)
	}
}

func (c *storeCheck) lacks(when string, key binding.Key) {
	for i := range 2 {
		c.is("Get of "+key.String()+" "+when, errOf(c.handle(i).Get(c.ctx, key)), binding.ErrNotFound)
	}
}

// listed is what a listing yielded, without its repeats.
type listed struct {
	Records    map[binding.Key]binding.Revision
	Unreadable map[binding.Key]bool
}

func (c *storeCheck) collect(what string, listing iter.Seq2[binding.Binding, error]) listed {
	got := listed{map[binding.Key]binding.Revision{}, map[binding.Key]bool{}}
	for b, err := range listing {
		if key, unreadable := binding.Unreadable(err); unreadable {
			got.Unreadable[key] = true
			continue
		}
		c.ok(what, err)
		got.Records[b.Key] = b.Revision
	}
	return got
}

func listedOf(records ...binding.Binding) listed {
	want := listed{map[binding.Key]binding.Revision{}, map[binding.Key]bool{}}
	for _, b := range records {
		want.Records[b.Key] = b.Revision
	}
	return want
}

func (c *storeCheck) lists(q binding.Query, want listed) {
	c.equal("List of tenant "+binding.Key{Tenant: q.Tenant}.String(), want, c.collect("List", c.Second.List(c.ctx, q)))
}

func firstError[T any](listing iter.Seq2[T, error]) error {
	for _, err := range listing {
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *storeCheck) isFieldError(what string, err error) {
	if _, ok := errors.AsType[*binding.FieldError](err); !ok {
		c.failf("%s returned the error %v, want the *binding.FieldError from validation", what, err)
	}
}
