package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind"
)

// entries returns those that have changed since a revision, in order.
func (h history) entries(ctx context.Context, key sandbind.Key, since int64) ([]entry, error) {
	const statement = `
		SELECT id, data FROM entries
		WHERE tenant = ? AND conversation = ? AND revision > ? AND NOT set_aside ORDER BY id`
	scan := func(rows *sql.Rows, e *entry) error {
		var data []byte
		if err := rows.Scan(&e.ID, &data); err != nil {
			return err
		}
		return json.Unmarshal(data, e)
	}
	return query(ctx, h.db, scan, statement, key.Tenant, key.Session, since)
}

func (h history) entryIDs(ctx context.Context, key sandbind.Key) ([]int64, error) {
	const statement = `SELECT id FROM entries WHERE tenant = ? AND conversation = ? AND NOT set_aside ORDER BY id`
	scan := func(rows *sql.Rows, id *int64) error { return rows.Scan(id) }
	return query(ctx, h.db, scan, statement, key.Tenant, key.Session)
}

// save adds entries and sets their IDs, or replaces the ones with their IDs.
func (h history) save(ctx context.Context, key sandbind.Key, entries ...*entry) error {
	if len(entries) == 0 {
		return nil
	}
	const statement = `
		REPLACE INTO entries (id, tenant, conversation, revision, data) VALUES (nullif(?, 0), ?, ?, ?, ?) RETURNING id`
	return h.change(ctx, key, func(tx *sql.Tx, revision int64) error {
		for _, e := range entries {
			data, err := json.Marshal(e)
			if err != nil {
				return err
			}
			row := tx.QueryRowContext(ctx, statement, e.ID, key.Tenant, key.Session, revision, string(data))
			if err := row.Scan(&e.ID); err != nil {
				return err
			}
		}
		return nil
	})
}

func (h history) removeEntry(ctx context.Context, key sandbind.Key, id int64) error {
	return h.execAll(ctx, key, id, `DELETE FROM entries WHERE tenant = ?1 AND conversation = ?2 AND id = ?4`)
}

// rename gives a conversation the first line of its first message as its title.
func (h history) rename(ctx context.Context, key sandbind.Key) error {
	return h.execAll(ctx, key, nil, `
		UPDATE conversations SET title = coalesce((
			SELECT substr(text, 1, min(80, instr(text || char(10), char(10)) - 1)) FROM (
				SELECT ltrim(data ->> 'text', '# ' || char(10)) AS text FROM entries
				WHERE tenant = ?1 AND conversation = ?2 AND NOT set_aside AND data ->> 'kind' = 'user'
				ORDER BY id LIMIT 1)), '')
		WHERE tenant = ?1 AND id = ?2`)
}

const dropSetAside = `DELETE FROM entries WHERE tenant = ?1 AND conversation = ?2 AND set_aside`

// setAside removes an entry and all that follow it, in a way that undo takes back.
func (h history) setAside(ctx context.Context, key sandbind.Key, from int64) error {
	return h.execAll(ctx, key, from, dropSetAside,
		`UPDATE entries SET set_aside = 1 WHERE tenant = ?1 AND conversation = ?2 AND id >= ?4`,
		`UPDATE conversations SET undo_from = ?4 WHERE tenant = ?1 AND id = ?2`)
}

// undo brings back what setAside removed, in place of all that has been added since.
func (h history) undo(ctx context.Context, key sandbind.Key) error {
	return h.execAll(ctx, key, nil, `
		DELETE FROM entries WHERE tenant = ?1 AND conversation = ?2 AND NOT set_aside
		AND id >= (SELECT undo_from FROM conversations WHERE tenant = ?1 AND id = ?2 AND undo_from > 0)`,
		`UPDATE entries SET set_aside = 0, revision = ?3 WHERE tenant = ?1 AND conversation = ?2 AND set_aside`,
		`UPDATE conversations SET undo_from = 0 WHERE tenant = ?1 AND id = ?2`)
}

// forgetUndo is for when the user has gone on from an edit, so that an undo would lose their later work.
func (h history) forgetUndo(ctx context.Context, key sandbind.Key) error {
	return h.execAll(
		ctx,
		key,
		nil,
		dropSetAside,
		`UPDATE conversations SET undo_from = 0 WHERE tenant = ?1 AND id = ?2`,
	)
}

// liveEntry stores an entry's text as it grows, for the pages that are watching.
type liveEntry struct {
	text atomic.Pointer[string]
	// stop returns once the entry is the caller's again.
	stop func()
}

func (h history) live(ctx context.Context, key sandbind.Key, e *entry) *liveEntry {
	l := new(liveEntry)
	l.stop = every(100*time.Millisecond, func() {
		if text := l.text.Swap(nil); text != nil && *text != e.Text {
			e.Text = *text
			_ = h.save(context.WithoutCancel(ctx), key, e) // Best effort: the whole entry replaces it.
		}
	})
	return l
}

func (l *liveEntry) setText(text string) { l.text.Store(&text) }

// every calls do at intervals, and never after stop has returned.
func every(interval time.Duration, do func()) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(interval):
				do()
			}
		}
	}()
	return func() { stopped <- struct{}{} }
}
