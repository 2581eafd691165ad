package calllog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
)

// flushAfter is how long a change waits to be stored. A shorter turn is stored once, at its end.
const flushAfter = 2 * time.Second

const storageTimeout = 10 * time.Second

// Writer stores one turn's calls in the background. It is safe for concurrent use.
type Writer struct {
	ctx     context.Context
	storage Storage
	key     binding.Key
	beganAt time.Time

	mu       sync.Mutex
	calls    []*Call
	timer    *time.Timer // set while there is something to store
	isClosed bool

	// storing guards the rest.
	storing sync.Mutex
	nonce   string
	version int
	// unstored is what the last try failed to store.
	unstored []byte
}

// NewWriter returns a writer whose calls to the storage end with ctx.
func NewWriter(ctx context.Context, storage Storage, key binding.Key) *Writer {
	return &Writer{ctx: ctx, storage: storage, key: key, beganAt: time.Now(), nonce: random.Hex(4)}
}

// Begin adds a call, and returns a function that replaces it with how it ended.
func (w *Writer) Begin(call Call) (end func(Call)) {
	w.change(func() { w.calls = append(w.calls[max(0, len(w.calls)-keepCalls+1):], &call) })
	return func(ended Call) { w.change(func() { call = ended }) }
}

func (w *Writer) change(edit func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit()
	if w.timer == nil && !w.isClosed {
		w.timer = time.AfterFunc(flushAfter, func() { _ = w.flush() }) // Close tries again.
	}
}

// flush stores what has changed, or what an earlier try failed to store.
func (w *Writer) flush() error {
	w.storing.Lock()
	defer w.storing.Unlock()
	if encoded := w.takeChanges(); encoded != nil {
		w.unstored = encoded
	}
	if w.unstored == nil {
		return nil
	}
	if err := w.store(w.unstored); err != nil {
		return err
	}
	w.unstored = nil
	return nil
}

// takeChanges returns all the calls as JSON, or nil if they have been taken since they last changed.
func (w *Writer) takeChanges() []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return nil
	}
	w.timer.Stop()
	w.timer = nil
	encoded, _ := json.Marshal(w.calls) // They have only text and times.
	return encoded
}

func (w *Writer) store(encoded []byte) error {
	ctx, cancel := context.WithTimeout(w.ctx, storageTimeout)
	defer cancel()
	w.version++
	name := fmt.Sprintf("%s%013d-%s-%06d.json", folderOf(w.key), w.beganAt.UnixMilli(), w.nonce, w.version)
	if err := w.storage.Put(ctx, name, bytes.NewReader(encoded)); err != nil {
		return err
	}
	_, surplus, err := list(ctx, w.storage, w.key)
	for _, name := range surplus {
		err = errors.Join(err, w.storage.Delete(ctx, name))
	}
	return err
}

// Close stores what is left, and nothing afterwards.
func (w *Writer) Close() error {
	w.mu.Lock()
	w.isClosed = true
	w.mu.Unlock()
	return w.flush()
}

// EraseIf erases the session's whole log if the writer has written to it and isDeleted then says so. A delete does not
// wait for a turn that has no sandbox, so such a turn may write after it. Call it after [Writer.Close].
func (w *Writer) EraseIf(isDeleted func(context.Context) (bool, error)) error {
	w.storing.Lock()
	defer w.storing.Unlock()
	if w.version == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(w.ctx, storageTimeout)
	defer cancel()
	if deleted, err := isDeleted(ctx); !deleted {
		return err
	}
	names, err := w.storage.List(ctx, folderOf(w.key))
	for _, name := range names {
		err = errors.Join(err, w.storage.Delete(ctx, name))
	}
	return err
}
