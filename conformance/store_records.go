package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
)

var recordCases = []testCase[*storeCheck]{
	{
		name: "RoundTrip",
		rule: "Get returns exactly what Put stored, at once and through any handle, and ErrNotFound for an absent key.",
		why:  "A stale read hands out a sandbox that is being deleted, and a stale miss makes a second one.",
		run: func(c *storeCheck) {
			c.lacks("before any Put", chat)
			first := c.put(fullRecord(), "")
			c.holds("after a create", first)
			second := c.put(record(chat), first.Revision)
			c.holds("after an update", second)
			c.ok("Delete", c.Store.Delete(c.ctx, chat, second.Revision))
			c.lacks("after a Delete", chat)
		},
	},
	{
		name: "ConditionalPut",
		rule: "Put returns ErrConflict, and changes nothing, unless the stored revision is prev; zero means absent.",
		why:  "This is all that keeps two managers from each binding a sandbox to one session.",
		run: func(c *storeCheck) {
			c.is(
				"Put of an absent key with a prev",
				c.Store.Put(c.ctx, record(chat), binding.NewRevision()),
				binding.ErrConflict,
			)
			c.lacks("after a refused Put", chat)
			first := c.create(chat)
			second := c.put(record(chat), first.Revision)
			for _, prev := range wrongRevisions(first, second) {
				c.is(
					fmt.Sprintf("Put with the wrong prev %q", prev),
					c.Second.Put(c.ctx, record(chat), prev),
					binding.ErrConflict,
				)
				c.holds("after a refused Put", second)
			}
		},
	},
	{
		name: "ConditionalDelete",
		rule: "Delete returns ErrConflict, and changes nothing, unless the stored revision is prev; zero means absent.",
		why:  "A delete that ignores a newer write forgets the sandbox which that write recorded.",
		run: func(c *storeCheck) {
			c.ok("Delete of an absent key with a zero prev", c.Store.Delete(c.ctx, chat, ""))
			c.is(
				"Delete of an absent key with a prev",
				c.Store.Delete(c.ctx, chat, binding.NewRevision()),
				binding.ErrConflict,
			)
			first := c.create(chat)
			second := c.put(record(chat), first.Revision)
			for _, prev := range wrongRevisions(first, second) {
				c.is(
					fmt.Sprintf("Delete with the wrong prev %q", prev),
					c.Second.Delete(c.ctx, chat, prev),
					binding.ErrConflict,
				)
				c.holds("after a refused Delete", second)
			}
		},
	},
	{
		name: "RevisionAcrossDelete",
		rule: "A revision from before a delete matches nothing afterwards, even once the key is created again.",
		why:  "A manager that was frozen would otherwise overwrite the session's new sandbox with its old one.",
		run: func(c *storeCheck) {
			old := c.create(chat)
			c.ok("Delete", c.Store.Delete(c.ctx, chat, old.Revision))
			c.is("Put with the deleted revision", c.Store.Put(c.ctx, record(chat), old.Revision), binding.ErrConflict)
			fresh := c.create(chat)
			c.is("Put with the deleted revision", c.Store.Put(c.ctx, record(chat), old.Revision), binding.ErrConflict)
			c.is("Delete with the deleted revision", c.Store.Delete(c.ctx, chat, old.Revision), binding.ErrConflict)
			c.holds("after it was created again", fresh)
		},
	},
	{
		name: "ExactKeys",
		rule: "Keys are compared byte for byte, with tenant and session kept apart.",
		why:  "Two sessions that share a record share a sandbox, and each other's files.",
		run: func(c *storeCheck) {
			var records []binding.Binding
			for _, key := range awkwardKeys() {
				c.lacks("after Puts of other keys", key)
				records = append(records, c.create(key))
			}
			for _, b := range records {
				c.holds("of "+b.Key.String(), b)
			}
			c.lists(binding.Query{}, listedOf(records...))
			for _, b := range records {
				c.ok("Delete of "+b.Key.String(), c.Store.Delete(c.ctx, b.Key, b.Revision))
			}
			c.lists(binding.Query{}, listedOf())
		},
	},
	{
		name: "InvalidInput",
		rule: "An invalid key is refused with ErrInvalidKey, and a record that Encode refuses with Encode's error.",
		why:  "A record that was stored and cannot be read back strands its sandboxes.",
		run: func(c *storeCheck) {
			for _, key := range []binding.Key{{}, {Tenant: "a", Session: "b\x00c"}, {Tenant: "\xff", Session: "b"}} {
				c.is("Get of "+key.String(), errOf(c.Store.Get(c.ctx, key)), binding.ErrInvalidKey)
				c.is("Put of "+key.String(), c.Store.Put(c.ctx, record(key), ""), binding.ErrInvalidKey)
				c.is(
					"Delete of "+key.String(),
					c.Store.Delete(c.ctx, key, binding.NewRevision()),
					binding.ErrInvalidKey,
				)
			}
			c.is(
				"List of an invalid tenant",
				firstError(c.Store.List(c.ctx, binding.Query{Tenant: "a\x00"})),
				binding.ErrInvalidKey,
			)
			twice := record(chat)
			twice.Entries = append(twice.Entries, record(chat).Entries[0])
			c.isFieldError("Put of two current sandboxes", c.Store.Put(c.ctx, twice, ""))
			c.isFieldError("Put of an oversized record", c.Store.Put(c.ctx, recordOfSize(binding.MaxEncodedSize+1), ""))
			c.lists(binding.Query{}, listedOf())
		},
	},
	{
		name: "LargestRecord",
		rule: "A record of MaxEncodedSize bytes is stored whole.",
		why:  "A column that is too small fails, or cuts the record short, just when a session has most to track.",
		run: func(c *storeCheck) {
			b := c.put(recordOfSize(binding.MaxEncodedSize), "")
			c.holds("of the largest size", b)
			c.lists(binding.Query{}, listedOf(b))
		},
	},
	{
		name:  "FirstFormat",
		rule:  "A record that an earlier release stored is returned whole, and can be overwritten.",
		why:   "A store that parses the bytes itself, and not through Decode, loses every session at an upgrade.",
		needs: Plant,
		run: func(c *storeCheck) {
			b := c.create(chat)
			c.ok("Plant", c.Plant(c.ctx, chat, inFirstFormat(b)))
			c.holds("in the first format", b)
			c.holds("after an update", c.put(record(chat), b.Revision))
		},
	},
	{
		name: "NoSharedMemory",
		rule: "Nothing that a store is given, or returns, shares memory with what it keeps.",
		why:  "The manager edits records in place before a conditional write, and that write may be refused.",
		run: func(c *storeCheck) {
			given := fullRecord()
			want := given.Clone()
			scribble := func(when string, b binding.Binding, err error) {
				c.ok(when, err)
				b.Entries[0].Labels["token"] = "x"
				b.Entries[0].Holds[0].Owner = "x"
				b.Entries[0].ID = "x"
				b.Claim.Owner = "x"
				b.LastLoss.ID = "x"
				b.Discard.Tokens[0] = binding.NewToken()
				c.holds("after editing the value from "+when, want)
			}
			scribble("Put", given, c.Store.Put(c.ctx, given, ""))
			got, err := c.Store.Get(c.ctx, chat)
			scribble("Get", got, err)
			for b, err := range c.Store.List(c.ctx, binding.Query{}) {
				scribble("List", b, err)
			}
			for b, err := range c.Store.Due(c.ctx, epoch) {
				scribble("Due", b, err)
			}
		},
	},
	{
		name: "CorruptRecord",
		rule: "Get reads through Decode, and returns its *CorruptError; " +
			"such a record can be overwritten and deleted by its revision.",
		why:   "Taken for absent, its sandbox is replaced and forgotten; taken as valid, it may be another session's.",
		needs: Plant,
		run: func(c *storeCheck) {
			for i, damage := range c.damages() {
				key := binding.Key{Tenant: "acme", Session: fmt.Sprint("damaged-", i)}
				b := c.create(key)
				c.holds("before the damage", b)
				c.ok("Plant", c.Plant(c.ctx, key, damage(b)))
				err := errOf(c.Store.Get(c.ctx, key))
				corrupt, ok := errors.AsType[*binding.CorruptError](err)
				if !ok || errors.Is(err, binding.ErrNotFound) {
					c.failf("Get of a damaged record returned the error %v, want a *binding.CorruptError", err)
				}
				c.equal(
					"the key and revision in the error",
					[]any{key, b.Revision},
					[]any{corrupt.Key, corrupt.Revision},
				)
				c.is("Put over it with a zero prev", c.Store.Put(c.ctx, record(key), ""), binding.ErrConflict)
				c.is("Delete of it with a zero prev", c.Store.Delete(c.ctx, key, ""), binding.ErrConflict)
				b = c.put(record(key), b.Revision)
				c.ok("Plant", c.Plant(c.ctx, key, damage(b)))
				c.ok("Delete of it by its revision", c.Store.Delete(c.ctx, key, b.Revision))
				c.lacks("after that Delete", key)
			}
		},
	},
	{
		name:  "NewerVersion",
		rule:  "A record in a newer format is a *VersionError, never corruption or absence.",
		why:   "An operator removes corrupt records, and this one belongs to the next release.",
		needs: Plant,
		run: func(c *storeCheck) {
			c.create(chat)
			c.ok("Plant", c.Plant(c.ctx, chat, []byte(`{"version":1000}`)))
			getErr := errOf(c.Store.Get(c.ctx, chat))
			listErr := firstError(c.Store.List(c.ctx, binding.Query{}))
			for _, err := range []error{getErr, listErr} {
				_, newer := errors.AsType[*binding.VersionError](err)
				if _, corrupt := errors.AsType[*binding.CorruptError](err); corrupt || !newer {
					c.failf("got the error %v, want only a *binding.VersionError", err)
				}
			}
		},
	},
	{
		name: "Cancellation",
		rule: "A call whose context is done returns the context's error, changes nothing, and leaves the store usable.",
		why: "A failed read that passes for a miss makes a second sandbox, " +
			"and a failed listing that passes for empty hides them all.",
		run: func(c *storeCheck) {
			b := c.create(chat)
			ctx := c.cancelled()
			for what, err := range map[string]error{
				"Get": errOf(c.Store.Get(ctx, chat)), "Put": c.Store.Put(ctx, record(chat), b.Revision),
				"Delete": c.Store.Delete(ctx, chat, b.Revision), "List": firstError(c.Store.List(ctx, binding.Query{})),
				"Due": firstError(c.Store.Due(ctx, epoch)), "Setting": errOf(c.Store.Setting(ctx, "name")),
				"SwapSetting": c.Store.SwapSetting(ctx, "name", "", "value"), "Settings": errOf(c.Store.Settings(ctx)),
			} {
				c.is(what+" with a cancelled context", err, context.Canceled)
				c.isNot(what+" with a cancelled context", err, binding.ErrNotFound, binding.ErrConflict)
			}
			c.holds("after the cancelled calls", b)
			c.settingsAre(nil)
			c.put(record(chat), b.Revision)
		},
	},
	{
		name:  "Reopen",
		rule:  "Every acknowledged write is there after the store is closed and opened again.",
		why:   "A restart would otherwise forget sandboxes, or bring back deleted ones.",
		needs: Reopen,
		run: func(c *storeCheck) {
			kept := c.put(fullRecord(), c.create(chat).Revision)
			gone := c.create(binding.Key{Tenant: "acme", Session: "gone"})
			c.ok("Delete", c.Store.Delete(c.ctx, gone.Key, gone.Revision))
			c.ok("SwapSetting", c.Store.SwapSetting(c.ctx, "name", "", "value"))
			store, err := c.Reopen(c.ctx)
			c.ok("Reopen", err)
			c.Store = store
			c.Second = store
			c.holds("after reopening", kept)
			c.lists(binding.Query{}, listedOf(kept))
			c.dueIs(epoch, listedOf(kept))
			c.settingsAre(map[string]string{"name": "value"})
		},
	},
}

func wrongRevisions(earlier, current binding.Binding) []binding.Revision {
	return []binding.Revision{
		"",
		earlier.Revision,
		binding.NewRevision(),
		current.Revision[:31],
		current.Revision + " ",
		"%",
	}
}

// damages returns ways to spoil a record's bytes: garbage, a cut, and another session's valid record.
func (c *storeCheck) damages() []func(binding.Binding) []byte {
	encode := func(b binding.Binding) []byte {
		data, err := binding.Encode(b)
		c.ok("Encode", err)
		return data
	}
	return []func(binding.Binding) []byte{
		func(binding.Binding) []byte { return []byte("not json") },
		func(b binding.Binding) []byte { return encode(b)[:100] },
		func(b binding.Binding) []byte {
			b.Key.Session = "somebody else's"
			return encode(b)
		},
	}
}

// fullRecord returns a record with every part filled in.
func fullRecord() binding.Binding {
	b := record(chat)
	e := &b.Entries[0]
	e.Spec.Template = "python 🐍"
	e.Retry.LastError = `"quoted" \ <é>`
	e.UsedAt = epoch.Add(123456 * time.Nanosecond)
	e.Policy.DeleteAfter = 1<<62 + 1
	e.Holds = []binding.Hold{{ID: "hold", Owner: "owner", ExpiresAt: epoch}}
	b.Claim = &binding.Claim{ID: "claim", Owner: "owner", Purpose: "save", Token: e.Token, ExpiresAt: epoch}
	b.LastLoss = &binding.Loss{Token: binding.NewToken(), ID: "lost", At: epoch, ReplacedBy: e.Token}
	b.Discard = &binding.Discard{At: epoch, Tokens: []binding.Token{binding.NewToken()}}
	b.EndedUntil = epoch
	return b
}

// inFirstFormat returns the bytes that release 0.1 stored for a record that is as record made it.
func inFirstFormat(b binding.Binding) []byte {
	const format = `{"version":1,"tenant":%q,"session":%q,"revision":%q,"due_at":%[4]q,"entries":[{"token":%[5]q,` +
		`"id":"id-%[5]s","environment":"default","kind":"fake","account":"account","labels":{"token":%[5]q},` +
		`"state":"ready","reason":"requested","created_at":%[4]q}]}`
	at := epoch.Format(time.RFC3339Nano)
	return fmt.Appendf(nil, format, b.Key.Tenant, b.Key.Session, b.Revision, at, b.Entries[0].Token)
}

// recordOfSize returns a record with the most entries and holds, that encodes to size bytes.
func recordOfSize(size int) binding.Binding {
	b := record(chat)
	for i := range binding.MaxHolds {
		hold := binding.Hold{ID: fmt.Sprint(i), Owner: "owner", ExpiresAt: epoch}
		b.Entries[0].Holds = append(b.Entries[0].Holds, hold)
	}
	for len(b.Entries) < binding.MaxEntries {
		e := record(chat).Entries[0]
		e.State = binding.Deleting
		b.Entries = append(b.Entries, e)
	}
	// Empty names are added first, so that each byte which is then put in one adds one byte to the encoding.
	padding := make([]string, size/binding.MaxText)
	b.Entries[0].Restored.Damaged = padding
	data, _ := binding.Encode(b)
	missing := size - len(data)
	for i := range padding {
		padding[i] = strings.Repeat("x", min(missing, binding.MaxText))
		missing -= len(padding[i])
	}
	return b
}

// awkwardNames are confused by some collation, encoding, pattern or column type.
func awkwardNames() []string {
	long := strings.Repeat("x", binding.MaxKeyPart-1)
	return []string{
		"a",
		"A",
		"a ",
		" a",
		"ab",
		"á",
		"a\u0301",
		"ß",
		"ss",
		"😀",
		"😁",
		"\ufffd",
		"a\u200b",
		"1",
		"01",
		"1.0",
		"%",
		"_",
		"*",
		"?",
		"[a]",
		`\`,
		`\\`,
		"'",
		`"`,
		"%61",
		"a+",
		"{a}",
		"{}",
		"..",
		"null",
		"' OR ''='",
		long + "a",
		long + "b",
	}
}

func awkwardKeys() []binding.Key {
	var keys []binding.Key
	for _, name := range awkwardNames() {
		keys = append(keys, binding.Key{Tenant: name, Session: "s"}, binding.Key{Tenant: "t", Session: name})
	}
	for _, separator := range []string{"", ":", "/", "|", "#", "-", "_", ".", ",", " ", "::"} {
		keys = append(
			keys,
			binding.Key{Tenant: "x" + separator + "y", Session: "z"},
			binding.Key{Tenant: "x", Session: "y" + separator + "z"},
		)
	}
	return keys
}
