package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"github.com/sandbind/sandbind"
)

type action string

const (
	actionSend    action = "send"
	actionRetry   action = "retry"
	actionRecover action = "recover" // It gives up on a sandbox that cannot be reached, and then retries.
	actionUndo    action = "undo"
)

// job is something that the user has asked for. A conversation's jobs run one at a time, in order, on any server.
type job struct {
	id int64
	// hasBegun means that a server has taken it. That server has died if hasLapsed is set.
	hasBegun, hasLapsed bool

	Action action `json:"action"`
	// Message is what to send, and Edits the ID of an earlier one that it replaces.
	Message entry `json:"message"`
	Edits   int64 `json:"edits,omitempty"`
}

func (h history) addJob(ctx context.Context, key sandbind.Key, j job) error {
	data, err := json.Marshal(j)
	if err != nil {
		return err
	}
	return h.execAll(ctx, key, string(data), `INSERT INTO jobs (tenant, conversation, data) VALUES (?1, ?2, ?4)`)
}

// jobs returns a conversation's jobs, in order.
func (h history) jobs(ctx context.Context, key sandbind.Key) ([]job, error) {
	const statement = `
		SELECT id, held_until > 0, held_until BETWEEN 1 AND unixepoch(), data FROM jobs
		WHERE tenant = ? AND conversation = ? ORDER BY id`
	scan := func(rows *sql.Rows, j *job) error {
		var data []byte
		if err := rows.Scan(&j.id, &j.hasBegun, &j.hasLapsed, &data); err != nil {
			return err
		}
		return json.Unmarshal(data, j)
	}
	return query(ctx, h.db, scan, statement, key.Tenant, key.Session)
}

// isFree reports whether no living server has the job.
func (j job) isFree() bool { return !j.hasBegun || j.hasLapsed }

// holdJob takes a job that is free, for 15 s, so that a server which dies does not block the conversation.
func (h history) holdJob(ctx context.Context, j job) (isTaken bool, _ error) {
	const statement = `
		UPDATE jobs SET held_until = unixepoch() + 15 WHERE id = ? AND held_until <= unixepoch() RETURNING 1`
	err := h.db.QueryRowContext(ctx, statement, j.id).Scan(&isTaken)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return isTaken, err
}

func (h history) renewJob(ctx context.Context, j job) error {
	_, err := h.db.ExecContext(ctx, `UPDATE jobs SET held_until = unixepoch() + 15 WHERE id = ?`, j.id)
	return err
}

func (h history) removeJob(ctx context.Context, j job) error {
	_, err := h.db.ExecContext(ctx, `DELETE FROM jobs WHERE id = ?`, j.id)
	return err
}

const firstJob = `id = (SELECT min(id) FROM jobs WHERE tenant = ? AND conversation = ?)`

// stopFirstJob marks the job that is running, or is about to.
func (h history) stopFirstJob(ctx context.Context, key sandbind.Key) error {
	_, err := h.db.ExecContext(ctx, `UPDATE jobs SET stopped = 1 WHERE `+firstJob, key.Tenant, key.Session)
	return err
}

// checkNotStopped returns [sandbind.ErrStopped] if stopFirstJob has marked the running job.
func (h history) checkNotStopped(ctx context.Context, key sandbind.Key) error {
	const statement = `SELECT EXISTS (SELECT 1 FROM jobs WHERE stopped AND ` + firstJob + `)`
	var isStopped bool
	err := h.db.QueryRowContext(ctx, statement, key.Tenant, key.Session).Scan(&isStopped)
	if isStopped {
		return sandbind.ErrStopped
	}
	return err
}
