package emulator

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"
)

// ServeUntil serves a request to a daemon, and breaks the connection if its machine stops meanwhile.
func ServeUntil(running context.Context, w http.ResponseWriter, r *http.Request, daemon http.Handler) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	broken := make(chan struct{})
	stop := context.AfterFunc(running, func() {
		defer close(broken)
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now())
		cancel()
	})
	daemon.ServeHTTP(cutWriter{w, running}, r.WithContext(ctx))
	machineStopped := !stop()
	if machineStopped {
		<-broken
		panic(http.ErrAbortHandler)
	}
}

// cutWriter lets nothing out once the machine has stopped, such as the exit of a command that the stop killed.
type cutWriter struct {
	http.ResponseWriter
	running context.Context
}

func (w cutWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w cutWriter) Write(p []byte) (int, error) {
	if w.running.Err() != nil {
		return 0, errStopped
	}
	return w.ResponseWriter.Write(p)
}

// JSON writes a reply.
func JSON(w http.ResponseWriter, status int, body any) {
	if w.Header().Get("Content-Type") == "" {
		w.Header().Set("Content-Type", "application/json")
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has gone
}

// Object is a JSON object.
type Object = map[string]any

// ReadJSON decodes a request's body, which may be empty.
func ReadJSON(r *http.Request, into any) error {
	if err := json.NewDecoder(io.LimitReader(r.Body, 16<<20)).Decode(into); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// Page cuts one page from items, whose names must be in order, and returns the cursor for the next.
func Page[T any](items []T, name func(T) string, cursor, limit string, maxSize int) (page []T, next string) {
	size, err := strconv.Atoi(limit)
	if err != nil || size < 1 {
		size = 100
	}
	if maxSize > 0 {
		size = min(size, maxSize)
	}
	for len(items) > 0 && name(items[0]) <= cursor {
		items = items[1:]
	}
	if len(items) <= size {
		return items, ""
	}
	return items[:size], name(items[size-1])
}
