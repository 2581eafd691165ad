package lifecycle_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

// skewAllowance covers two clocks that are each up to 2.5 s off, and rounding.
const skewAllowance = 5*time.Second + 2*time.Millisecond

// auditor is a store that checks every write which lands, and every create and delete, against the promises.
type auditor struct {
	binding.Store
	t     *testing.T
	cloud *fake.Cloud
	turn  chan struct{} // held across a write; not a mutex, so that fake time can pass while it is waited for

	mu          sync.Mutex
	records     map[binding.Key]binding.Binding
	recorded    map[string]bool // tokens
	created     map[string]bool // tokens
	condemned   map[string]binding.Entry
	tokensOf    map[string][]binding.Token // by ID: a pooled sandbox has one on each of its two records
	givenTo     map[string]binding.Key     // by ID: the session that it was first ready for
	transitions map[string]int
	lostAlive   []string // declared lost while they had their files
	// onStop, if set, hears of each suspend, and of each delete with its drain deadline.
	onStop func(by *node, id string, drainUntil time.Time)
	// afterWrite, if set, sees every record after each write.
	afterWrite func(map[binding.Key]binding.Binding)
	// lax is for tests that forget sandboxes, or lose their records, on purpose.
	lax bool
}

func newAuditor(t *testing.T, store binding.Store, cloud *fake.Cloud) *auditor {
	return &auditor{
		Store:       store,
		t:           t,
		cloud:       cloud,
		turn:        make(chan struct{}, 1),
		records:     map[binding.Key]binding.Binding{},
		recorded:    map[string]bool{},
		created:     map[string]bool{},
		condemned:   map[string]binding.Entry{},
		transitions: map[string]int{},
		tokensOf:    map[string][]binding.Token{},
		givenTo:     map[string]binding.Key{},
	}
}

func (a *auditor) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	return a.write(b, func() error { return a.Store.Put(ctx, b, prev) })
}

func (a *auditor) Delete(ctx context.Context, key binding.Key, prev binding.Revision) error {
	return a.write(binding.Binding{Key: key}, func() error { return a.Store.Delete(ctx, key, prev) })
}

func (a *auditor) write(b binding.Binding, do func() error) error {
	a.turn <- struct{}{}
	defer func() { <-a.turn }()
	if err := do(); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	before := a.records[b.Key]
	a.records[b.Key] = b.Clone()
	if a.afterWrite != nil {
		a.afterWrite(a.records)
	}
	for _, e := range b.Entries {
		a.recorded[string(e.Token)] = true
		a.checkStep(before.Entry(e.Token), e)
		if e.State == binding.Deleting {
			a.condemned[e.ID] = e
		}
		if e.ID != "" && !slices.Contains(a.tokensOf[e.ID], e.Token) {
			a.tokensOf[e.ID] = append(a.tokensOf[e.ID], e.Token)
		}
		a.checkGivenOnce(b.Key, e)
	}
	for _, e := range before.Entries {
		if b.Entry(e.Token) != nil {
			continue
		}
		a.transitions[string(e.State)+" > none"]++
		if !a.lax && e.ID != "" && a.exists(e.ID) && len(entriesOf(a.records, providers.Info{ID: e.ID})) == 0 {
			a.t.Errorf("P4: %s left the record, and still exists", e.ID)
		}
	}
	return nil
}

// checkGivenOnce holds that a pooled sandbox is usable by one session, ever, and only once no other record
// can delete it.
func (a *auditor) checkGivenOnce(key binding.Key, e binding.Entry) {
	if _, pool := key.Pool(); pool || e.State != binding.Ready || e.Labels["sandbind-pool"] == "" {
		return
	}
	first, given := a.givenTo[e.ID]
	_, condemned := a.condemned[e.ID]
	otherCanDelete := condemned || len(entriesOf(a.records, providers.Info{ID: e.ID})) > 1
	if given && first != key || !given && otherCanDelete {
		a.t.Errorf("P2: %s is given to %v, and is or was another record's", e.ID, key)
	}
	a.givenTo[e.ID] = key
}

// entriesOf returns the entries that account for a sandbox. Only one that was made for a pool may be on any record.
func entriesOf(records map[binding.Key]binding.Binding, info providers.Info) map[binding.Key]*binding.Entry {
	found := map[binding.Key]*binding.Entry{}
	owner := binding.Key{Tenant: info.Annotations["sandbind-tenant"], Session: info.Annotations["sandbind-session"]}
	for key, b := range records {
		for i := range b.Entries {
			e := &b.Entries[i]
			isSandbox := e.ID == info.ID || e.ID == "" && string(e.Token) == info.Labels["sandbind-token"]
			if isSandbox && (owner == binding.Key{} || owner == key) {
				found[key] = e
			}
		}
	}
	return found
}

func (a *auditor) checkStep(was *binding.Entry, e binding.Entry) {
	if was == nil {
		was = &binding.Entry{State: "none"}
	}
	if was.State == e.State && was.Reason == e.Reason {
		return
	}
	a.transitions[fmt.Sprintf("%s > %s (%s)", was.State, e.State, e.Reason)]++
	if was.State == binding.Deleting && (e.State != binding.Deleting || was.Reason != binding.ReasonAbandoned) {
		a.t.Errorf("P5: %s came back from deleting as %s", e.ID, e.State)
	}
	if e.State == binding.Retained && e.Reason == binding.ReasonLost &&
		slices.ContainsFunc(a.cloud.Sandboxes(), func(info providers.Info) bool {
			return info.ID == e.ID && info.State != providers.Lost
		}) {
		a.lostAlive = append(a.lostAlive, e.ID)
	}
	if e.State != binding.Deleting {
		return
	}
	latest := time.Now().Add(skewAllowance)
	switch e.Reason {
	case binding.ReasonAbandoned:
		if was.State != binding.Creating && was.State != "none" {
			a.t.Errorf("P3: %s was %s, and is deleted as a failed try", e.ID, was.State)
		}
	case binding.ReasonExpired, binding.ReasonLost:
		end := endOf(was)
		if (!was.Turns.Single || !was.State.Current()) && (end.IsZero() || end.After(latest)) {
			a.t.Errorf("P3: %s is deleted before its end, %v", e.ID, end)
		}
		if was.Guards.Save && e.Save.Needed && e.Reason == binding.ReasonExpired {
			a.t.Errorf("P3: %s expired with unsaved work", e.ID)
		}
	}
}

// endOf returns when a sandbox may be deleted for its age, or zero for never.
func endOf(e *binding.Entry) time.Time {
	switch {
	case e.State == binding.Retained:
		return e.Retention.Until
	case e.Pool != nil:
		return e.Pool.ExpiresAt
	case e.Policy.DeleteAfter > 0:
		return e.UsedAt.Add(e.Policy.DeleteAfter)
	}
	return time.Time{}
}

func (a *auditor) exists(id string) bool {
	return slices.ContainsFunc(a.cloud.Sandboxes(), func(info providers.Info) bool { return info.ID == id })
}

// settled waits for a write that has landed to be noted too.
func (a *auditor) settled() (unlock func()) {
	a.turn <- struct{}{}
	a.mu.Lock()
	<-a.turn
	return a.mu.Unlock
}

func (a *auditor) creating(spec providers.Spec) {
	defer a.settled()()
	if !a.lax && !a.recorded[spec.Token] || a.created[spec.Token] {
		a.t.Errorf("P4: token %s is created without being on record, or a second time", spec.Token)
	}
	a.created[spec.Token] = true
}

func (a *auditor) deleting(by *node, id string) {
	unlock := a.settled()
	e, ok := a.condemned[id]
	if !a.lax && (!ok || e.Reason == "") {
		a.t.Errorf("P5: %s is deleted without being recorded as deleting", id)
	}
	unlock()
	a.stopping(by, id, e.Removal.DrainUntil)
}

func (a *auditor) stopping(by *node, id string, drainUntil time.Time) {
	if a.onStop != nil {
		a.onStop(by, id, drainUntil)
	}
}

func (a *auditor) isCondemned(id string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, ok := a.condemned[id]
	return ok
}

// checkAllOwned checks that each live sandbox is on its own session's record. That no record has two
// current sandboxes is checked by the store.
func (a *auditor) checkAllOwned() {
	defer a.settled()()
	for _, info := range a.cloud.Sandboxes() {
		if !a.lax && len(entriesOf(a.records, info)) == 0 {
			a.t.Errorf("P4: %s exists, and is not on record", info.ID)
		}
	}
}

func (a *auditor) relax() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lax = true
}
