package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net/url"
	"time"

	_ "modernc.org/sqlite"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/toolkit"
)

// entry is one item of a conversation.
type entry struct {
	ID   int64  `json:"id"`
	Kind string `json:"kind"` // user, assistant, tool, notice or problem
	Text string `json:"text,omitempty"`
	// Checkpoint labels the files from before a user's message.
	Checkpoint string `json:"checkpoint,omitempty"`
	// A tool's entry, or that of code which the user typed, has a call. Text is its output until there is a result.
	Tool      string          `json:"tool,omitempty"`
	CallID    string          `json:"call_id,omitempty"`
	Arguments string          `json:"arguments,omitempty"`
	Result    *toolkit.Result `json:"result,omitempty"`
	// Recoverable makes the page offer a new sandbox.
	Recoverable bool `json:"recoverable,omitempty"`
}

type conversation struct {
	ID    string `json:"id"`
	Title string `json:"title"`
	Busy  bool   `json:"busy"`
	// Revision grows with each change, so that a page asks only for what is new.
	Revision int64 `json:"revision"`
	stopping bool
}

// history is the application's own data. sandbind keeps none of it.
type history struct{ db *sql.DB }

const schema = `
CREATE TABLE IF NOT EXISTS conversations (
	tenant     TEXT,
	id         TEXT,
	title      TEXT NOT NULL,
	used_at    INTEGER NOT NULL,
	busy_until INTEGER NOT NULL DEFAULT 0,
	stopping   INTEGER NOT NULL DEFAULT 0,
	revision   INTEGER NOT NULL DEFAULT 0,
	deleted    INTEGER NOT NULL DEFAULT 0,
	PRIMARY KEY (tenant, id)
);
CREATE TABLE IF NOT EXISTS entries (
	id           INTEGER PRIMARY KEY AUTOINCREMENT,
	tenant       TEXT,
	conversation TEXT,
	revision     INTEGER,
	data         TEXT
);
CREATE INDEX IF NOT EXISTS entries_of_conversation ON entries (tenant, conversation, revision)`

func openHistory(ctx context.Context, path string) (history, error) {
	const options = "?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_txlock=immediate"
	escapedPath := (&url.URL{Path: path}).EscapedPath()
	db, err := sql.Open("sqlite", "file:"+escapedPath+options)
	if err != nil {
		return history{}, err
	}
	_, err = db.ExecContext(ctx, schema)
	return history{db}, err
}

// list returns a tenant's conversations, the latest first.
func (h history) list(ctx context.Context, tenant string) ([]conversation, error) {
	const statement = `
		SELECT id, title, busy_until > unixepoch() FROM conversations
		WHERE tenant = ? AND NOT deleted ORDER BY used_at DESC`
	scan := func(rows *sql.Rows, c *conversation) error { return rows.Scan(&c.ID, &c.Title, &c.Busy) }
	return query(ctx, h.db, scan, statement, tenant)
}

// get returns an empty conversation for one that is yet to begin.
func (h history) get(ctx context.Context, key binding.Key) (conversation, error) {
	const statement = `
		SELECT id, title, busy_until > unixepoch(), revision, stopping, deleted FROM conversations
		WHERE tenant = ? AND id = ?`
	var c conversation
	var deleted bool
	row := h.db.QueryRowContext(ctx, statement, key.Tenant, key.Session)
	err := row.Scan(&c.ID, &c.Title, &c.Busy, &c.Revision, &c.stopping, &deleted)
	if errors.Is(err, sql.ErrNoRows) {
		return conversation{ID: key.Session}, nil
	}
	if deleted {
		return c, errDeleted
	}
	return c, err
}

// begin makes the conversation if it is new, and names it if it has no title.
func (h history) begin(ctx context.Context, key binding.Key, title string) error {
	const statement = `
		INSERT INTO conversations (tenant, id, title, used_at) VALUES (?1, ?2, substr(?3, 1, 80), ?4)
		ON CONFLICT DO UPDATE SET used_at = ?4, title = iif(title = '', excluded.title, title) WHERE NOT deleted`
	return h.execOr(ctx, errDeleted, statement, key.Tenant, key.Session, title, time.Now().UnixMilli())
}

// markBusy returns errBusy if the conversation is busy already. The mark expires in 15 s unless it is renewed, so that
// a server which dies does not block the conversation.
func (h history) markBusy(ctx context.Context, key binding.Key) error {
	const statement = `
		UPDATE conversations SET busy_until = unixepoch() + 15, stopping = 0
		WHERE tenant = ? AND id = ? AND busy_until <= unixepoch()`
	return h.execOr(ctx, errBusy, statement, key.Tenant, key.Session)
}

func (h history) renewBusy(ctx context.Context, key binding.Key) error {
	const statement = `UPDATE conversations SET busy_until = unixepoch() + 15 WHERE tenant = ? AND id = ?`
	return h.exec(ctx, statement, key.Tenant, key.Session)
}

func (h history) markIdle(ctx context.Context, key binding.Key) error {
	return h.exec(ctx, `UPDATE conversations SET busy_until = 0 WHERE tenant = ? AND id = ?`, key.Tenant, key.Session)
}

func (h history) markStopping(ctx context.Context, key binding.Key) error {
	return h.exec(ctx, `UPDATE conversations SET stopping = 1 WHERE tenant = ? AND id = ?`, key.Tenant, key.Session)
}

func (h history) rename(ctx context.Context, key binding.Key, title string) error {
	const statement = `UPDATE conversations SET title = substr(?, 1, 80) WHERE tenant = ? AND id = ?`
	return h.exec(ctx, statement, title, key.Tenant, key.Session)
}

// entries returns those that have changed since a revision, in order.
func (h history) entries(ctx context.Context, key binding.Key, since int64) ([]entry, error) {
	const statement = `SELECT id, data FROM entries WHERE tenant = ? AND conversation = ? AND revision > ? ORDER BY id`
	return query(ctx, h.db, scanEntry, statement, key.Tenant, key.Session, since)
}

func scanEntry(rows *sql.Rows, e *entry) error {
	var id int64
	var data []byte
	if err := rows.Scan(&id, &data); err != nil {
		return err
	}
	if err := json.Unmarshal(data, e); err != nil {
		return err
	}
	e.ID = id // a new entry is encoded before it has one
	return nil
}

func (h history) entryIDs(ctx context.Context, key binding.Key) ([]int64, error) {
	const statement = `SELECT id FROM entries WHERE tenant = ? AND conversation = ? ORDER BY id`
	scan := func(rows *sql.Rows, id *int64) error { return rows.Scan(id) }
	return query(ctx, h.db, scan, statement, key.Tenant, key.Session)
}

// save adds an entry and sets its ID, or replaces the one with its ID.
func (h history) save(ctx context.Context, key binding.Key, e *entry) error {
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	tx, err := h.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after the commit

	const nextRevision = `
		UPDATE conversations SET revision = revision + 1
		WHERE tenant = ? AND id = ? AND NOT deleted RETURNING revision`
	var revision int64
	err = tx.QueryRowContext(ctx, nextRevision, key.Tenant, key.Session).Scan(&revision)
	if errors.Is(err, sql.ErrNoRows) {
		return errDeleted
	}
	if err != nil {
		return err
	}

	const replace = `REPLACE INTO entries VALUES (nullif(?, 0), ?, ?, ?, ?) RETURNING id`
	row := tx.QueryRowContext(ctx, replace, e.ID, key.Tenant, key.Session, revision, string(data))
	if err := row.Scan(&e.ID); err != nil {
		return err
	}
	return tx.Commit()
}

// removeFrom deletes the entry with an ID, and all that follow it.
func (h history) removeFrom(ctx context.Context, key binding.Key, id int64) error {
	const statement = `DELETE FROM entries WHERE tenant = ? AND conversation = ? AND id >= ?`
	return h.exec(ctx, statement, key.Tenant, key.Session, id)
}

// remove deletes a conversation. It keeps the ID, so that an old link says what has happened.
func (h history) remove(ctx context.Context, key binding.Key) error {
	const statement = `REPLACE INTO conversations (tenant, id, title, used_at, deleted) VALUES (?, ?, '', 0, 1)`
	err := h.exec(ctx, statement, key.Tenant, key.Session)
	return errors.Join(err, h.removeFrom(ctx, key, 0))
}

func (h history) exec(ctx context.Context, statement string, args ...any) error {
	_, err := h.db.ExecContext(ctx, statement, args...)
	return err
}

// execOr is exec that returns errNoChange if the statement changes no row.
func (h history) execOr(ctx context.Context, errNoChange error, statement string, args ...any) error {
	result, err := h.db.ExecContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	changed, err := result.RowsAffected()
	if err != nil {
		return err
	}
	if changed == 0 {
		return errNoChange
	}
	return nil
}

// query returns what scan makes of each row. With no rows, the slice is empty and not nil.
func query[T any](
	ctx context.Context, db *sql.DB, scan func(*sql.Rows, *T) error, statement string, args ...any,
) ([]T, error) {
	rows, err := db.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	all := []T{}
	for rows.Next() {
		var value T
		if err := scan(rows, &value); err != nil {
			return nil, err
		}
		all = append(all, value)
	}
	return all, rows.Err()
}
