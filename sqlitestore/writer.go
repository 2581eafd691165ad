package sqlitestore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jmoiron/sqlx"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/sandbind/sandbind/binding"
)

const (
	maxBatch = 256
	// maxLockWait bounds the wait for a lock that another program never releases.
	maxLockWait = time.Minute
)

var errClosed = errors.New("the store is closed")

// writer owns the only connection that writes. It commits whatever is queued in one transaction, so
// concurrent callers share one sync to disk.
//
// No caller's context reaches the connection: cancelling one statement would roll back its
// neighbours, or leave the transaction open.
type writer struct {
	db         *sqlx.DB
	conn       *sqlx.Conn
	statements [writeCount]*sqlx.Stmt

	queue   chan *write
	stop    context.CancelFunc
	stopped chan struct{}
}

// write is one conditional statement. If it changes no row, its condition failed.
type write struct {
	ctx       context.Context
	statement writeStatement
	args      []any
	outcome   error // set inside the transaction, and valid once that commits
	done      chan error
}

func openWriter(ctx context.Context, path string, mustExist bool) (*writer, error) {
	// SQLite's own busy handler backs off for so long that it starves a process, so it is off.
	// Writes go to sessions at random, so the page cache and the write-ahead log get up to 32 MiB each.
	address := dsn(path, "busy_timeout(0)", "cache_size(-32768)", "wal_autocheckpoint(8192)", "secure_delete(1)")
	db, err := sqlx.Open("sqlite", address)
	if err != nil {
		return nil, err
	}
	w := &writer{db: db, queue: make(chan *write, maxBatch), stopped: make(chan struct{})}
	if err := whileBusy(ctx, func() error { return w.connect(context.WithoutCancel(ctx), mustExist) }); err != nil {
		_ = w.disconnect()
		return nil, err
	}
	var running context.Context
	running, w.stop = context.WithCancel(context.Background())
	go w.run(running)
	return w, nil
}

func (w *writer) connect(ctx context.Context, mustExist bool) (err error) {
	if w.conn == nil {
		w.conn, err = w.db.Connx(ctx)
		if err != nil {
			return err
		}
	}
	if err := w.setUp(ctx, mustExist); err != nil {
		return err
	}
	for i, query := range writeSQL {
		w.statements[i], err = w.conn.PreparexContext(ctx, query)
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) close() error {
	w.stop()
	<-w.stopped
	return w.disconnect()
}

func (w *writer) disconnect() error {
	var errs []error
	for _, statement := range w.statements {
		if statement != nil {
			errs = append(errs, statement.Close())
		}
	}
	if w.conn != nil {
		errs = append(errs, w.conn.Close())
	}
	return errors.Join(append(errs, w.db.Close())...)
}

// do queues a statement and waits until it is durable.
func (w *writer) do(ctx context.Context, statement writeStatement, args ...any) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	req := &write{ctx: ctx, statement: statement, args: args, done: make(chan error, 1)}
	select {
	case w.queue <- req:
	case <-ctx.Done():
		return ctx.Err()
	case <-w.stopped:
		return errClosed
	}
	select {
	case err := <-req.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-w.stopped:
		return errClosed
	}
}

func (w *writer) run(ctx context.Context) {
	defer close(w.stopped)
	batch := make([]*write, 0, maxBatch)
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-w.queue:
			batch = append(batch[:0], first)
		}
		err := whileBusy(ctx, func() error {
			return w.transact(func() (err error) {
				batch, err = w.applyBatch(batch)
				return err
			})
		})
		if err != nil && ctx.Err() != nil {
			err = errClosed
		}
		for _, req := range batch {
			if err != nil {
				req.outcome = err
			}
			req.done <- req.outcome
		}
		clear(batch)
	}
}

// applyBatch applies the writes, and then those that are queued meanwhile, up to maxBatch. It returns all that it
// has taken, even after an error.
func (w *writer) applyBatch(batch []*write) ([]*write, error) {
	for i := 0; i < len(batch); i++ {
		if err := w.apply(batch[i]); err != nil {
			return batch, err
		}
		isLast := i == len(batch)-1
		if isLast && len(batch) < maxBatch && len(w.queue) > 0 {
			batch = append(batch, <-w.queue)
		}
	}
	return batch, nil
}

func (w *writer) apply(req *write) error {
	req.outcome = req.ctx.Err()
	if req.outcome != nil {
		return nil //nolint:nilerr // this write fails alone, and its batch goes on
	}
	result, err := w.statements[req.statement].Exec(req.args...)
	if err != nil {
		return err
	}
	changed, err := result.RowsAffected()
	if changed == 0 {
		req.outcome = binding.ErrConflict
	}
	return err
}

// transact runs body with the write lock held, and commits all of it or none.
func (w *writer) transact(body func() error) error {
	ctx := context.Background()
	if _, err := w.conn.ExecContext(ctx, "BEGIN IMMEDIATE"); err != nil {
		return err
	}
	err := body()
	if err == nil {
		_, err = w.conn.ExecContext(ctx, "COMMIT")
	}
	if err != nil {
		_, _ = w.conn.ExecContext(ctx, "ROLLBACK") // fails if SQLite has rolled back already
	}
	return err
}

// whileBusy repeats try for as long as another connection holds a lock that it needs. Short jittered
// pauses give every process a fair chance.
func whileBusy(ctx context.Context, try func() error) error {
	var deadline time.Time
	for {
		err := try()
		if !isBusy(err) {
			return err
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case deadline.IsZero():
			deadline = time.Now().Add(maxLockWait)
		case time.Now().After(deadline):
			return fmt.Errorf("another connection has kept a transaction open for over %v", maxLockWait)
		}
		time.Sleep(200*time.Microsecond + rand.N(800*time.Microsecond))
	}
}

func isBusy(err error) bool {
	const primaryCode = 0xff // the higher bits hold the extended code
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && failure.Code()&primaryCode == sqlite3.SQLITE_BUSY
}
