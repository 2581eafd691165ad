//go:build linux

package table

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

var errInputClosed = wire.Errorf(wire.InputClosed, "it has ended, has been told its input's end, or has no input")

// input is our end of a process's stdin.
type input struct {
	file       *os.File
	isTerminal bool
	// turn is held by one writer at a time, and guards the rest.
	turn    chan struct{}
	midLine bool
}

func newInput(file *os.File, isTerminal bool) *input {
	return &input{file: file, isTerminal: isTerminal, turn: make(chan struct{}, 1)}
}

// Feed writes to the process's stdin, and waits while that is full.
func (e *Entry) Feed(ctx context.Context, data []byte) error {
	r, _ := e.current()
	if r == nil || r.input == nil {
		return errInputClosed
	}
	return r.input.inTurn(ctx, func() error { return r.input.write(ctx, data) })
}

// Resize changes the size of the process's terminal.
func (e *Entry) Resize(rows, columns uint16) error {
	r, _ := e.current()
	if r == nil || r.input == nil || !r.input.isTerminal {
		return wire.Errorf(wire.InputClosed, "it has ended, or has no terminal")
	}
	if proc.ResizeTerminal(r.input.file, rows, columns) != nil {
		return errInputClosed
	}
	return nil
}

// CloseInput ends the process's stdin, if it has any.
func (e *Entry) CloseInput(ctx context.Context) error {
	r, _ := e.current()
	if r == nil || r.input == nil {
		return nil
	}
	if !r.input.isTerminal {
		r.input.discard()
		return nil
	}
	return r.input.inTurn(ctx, func() error {
		// A terminal has no end but Ctrl-D, which in the middle of a line only sends that.
		keys := "\x04"
		if r.input.midLine {
			keys = "\x04\x04"
		}
		_ = r.input.write(ctx, []byte(keys)) // The process may have ended.
		r.input.midLine = false
		return nil
	})
}

func (in *input) inTurn(ctx context.Context, do func() error) error {
	select {
	case in.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-in.turn }()
	return do()
}

func (in *input) write(ctx context.Context, data []byte) error {
	_ = in.file.SetWriteDeadline(time.Time{}) // If the file is closed, the write says so.
	cut := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = in.file.SetWriteDeadline(time.Now())
		close(cut)
	})
	_, err := in.file.Write(data)
	if !stop() {
		<-cut // Otherwise the deadline might cut the next write.
	}
	in.midLine = !bytes.HasSuffix(data, []byte("\n"))
	if err != nil {
		return cmp.Or(ctx.Err(), errInputClosed)
	}
	return nil
}

// discard is harmless on nil.
func (in *input) discard() {
	if in != nil {
		proc.CloseAll(in.file)
	}
}
