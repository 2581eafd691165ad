package main

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite"

	"github.com/sandbind/sandbind"
)

// history is the application's own data. sandbind keeps none of it.
type history struct{ db *sql.DB }

const schema = `
CREATE TABLE IF NOT EXISTS conversations (
	tenant     TEXT,
	id         TEXT,
	title      TEXT NOT NULL DEFAULT '',
	used_at    INTEGER NOT NULL DEFAULT 0,
	revision   INTEGER NOT NULL DEFAULT 0, -- grows with each change, so that a page asks only for what is new
	undo_from  INTEGER NOT NULL DEFAULT 0, -- while an edit can be undone, the entry that it replaced
	deleted    INTEGER NOT NULL DEFAULT 0,
	PRIMARY KEY (tenant, id)
);
CREATE TABLE IF NOT EXISTS entries (
	id           INTEGER PRIMARY KEY AUTOINCREMENT,
	tenant       TEXT,
	conversation TEXT,
	revision     INTEGER,
	set_aside    INTEGER NOT NULL DEFAULT 0, -- an edit has removed it, and can be undone
	data         TEXT
);
CREATE INDEX IF NOT EXISTS entries_of_conversation ON entries (tenant, conversation, revision);
CREATE TABLE IF NOT EXISTS jobs (
	id           INTEGER PRIMARY KEY AUTOINCREMENT,
	tenant       TEXT,
	conversation TEXT,
	held_until   INTEGER NOT NULL DEFAULT 0, -- zero until a server has taken it
	stopped      INTEGER NOT NULL DEFAULT 0,
	data         TEXT
);
CREATE INDEX IF NOT EXISTS jobs_of_conversation ON jobs (tenant, conversation)`

func openHistory(ctx context.Context, path string) (history, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return history{}, err
	}
	const options = "?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=secure_delete(1)&_txlock=immediate"
	db, err := sql.Open("sqlite", "file:"+(&url.URL{Path: path}).EscapedPath()+options)
	if err != nil {
		return history{}, err
	}
	_, err = db.ExecContext(ctx, schema)
	return history{db}, err
}

type conversation struct {
	ID       string `json:"id"`
	Title    string `json:"title"`
	Busy     bool   `json:"busy"`
	Revision int64  `json:"revision"`
	CanUndo  bool   `json:"can_undo"`
}

const selectConversations = `
	SELECT id, title, revision, undo_from > 0,
		EXISTS (SELECT 1 FROM jobs WHERE jobs.tenant = c.tenant AND jobs.conversation = c.id)
	FROM conversations c WHERE tenant = ? AND NOT deleted`

func scanConversation(rows *sql.Rows, c *conversation) error {
	return rows.Scan(&c.ID, &c.Title, &c.Revision, &c.CanUndo, &c.Busy)
}

// list returns a tenant's conversations, the latest first.
func (h history) list(ctx context.Context, tenant string) ([]conversation, error) {
	return query(ctx, h.db, scanConversation, selectConversations+" ORDER BY used_at DESC", tenant)
}

// get returns an empty conversation for one that has yet to begin.
func (h history) get(ctx context.Context, key sandbind.Key) (conversation, error) {
	found, err := query(ctx, h.db, scanConversation, selectConversations+" AND id = ?", key.Tenant, key.Session)
	if err != nil {
		return conversation{}, err
	}
	if len(found) > 0 {
		return found[0], nil
	}
	var isDeleted bool
	const statement = `SELECT EXISTS (SELECT 1 FROM conversations WHERE tenant = ? AND id = ? AND deleted)`
	err = h.db.QueryRowContext(ctx, statement, key.Tenant, key.Session).Scan(&isDeleted)
	if isDeleted {
		return conversation{}, errDeleted
	}
	return conversation{ID: key.Session}, err
}

// change runs edit in a transaction, and gives it the conversation's next revision. It makes a conversation that is
// new, and refuses one that has been deleted.
func (h history) change(ctx context.Context, key sandbind.Key, edit func(tx *sql.Tx, revision int64) error) error {
	tx, err := h.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It fails after the commit.
	const statement = `
		INSERT INTO conversations (tenant, id, used_at, revision) VALUES (?, ?, ?, 1)
		ON CONFLICT DO UPDATE SET used_at = excluded.used_at, revision = revision + 1 WHERE NOT deleted
		RETURNING revision`
	var revision int64
	err = tx.QueryRowContext(ctx, statement, key.Tenant, key.Session, time.Now().UnixMilli()).Scan(&revision)
	if errors.Is(err, sql.ErrNoRows) {
		return errDeleted
	}
	if err != nil {
		return err
	}
	if err := edit(tx, revision); err != nil {
		return err
	}
	return tx.Commit()
}

// execAll runs statements as one change. They get the tenant as ?1, the conversation as ?2, the revision as ?3, and
// arg as ?4.
func (h history) execAll(ctx context.Context, key sandbind.Key, arg any, statements ...string) error {
	return h.change(ctx, key, func(tx *sql.Tx, revision int64) error {
		for _, statement := range statements {
			if _, err := tx.ExecContext(ctx, statement, key.Tenant, key.Session, revision, arg); err != nil {
				return err
			}
		}
		return nil
	})
}

// remove deletes a conversation, and leaves none of its text in the database's files. It keeps the ID, so that an old
// link says what has happened.
func (h history) remove(ctx context.Context, key sandbind.Key) error {
	err := h.execAll(ctx, key, nil,
		`DELETE FROM entries WHERE tenant = ?1 AND conversation = ?2`,
		`DELETE FROM jobs WHERE tenant = ?1 AND conversation = ?2`,
		`UPDATE conversations SET title = '', deleted = 1 WHERE tenant = ?1 AND id = ?2`)
	if err != nil && !errors.Is(err, errDeleted) {
		return err
	}
	_, err = h.db.ExecContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`)
	return err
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
