package lifecycle

import (
	"io"
	"sync"
	"sync/atomic"
)

// input is a caller's reader that can be taken back from a provider, if it is unread or can be rewound.
// The nil *input stands for no reader.
type input struct {
	source io.Reader
	seeker io.Seeker // nil unless it really can seek
	start  int64
	broken atomic.Bool

	mu        sync.Mutex // held across a Read
	touched   bool
	takenBack bool
}

func newInput(r io.Reader) *input {
	if r == nil {
		return nil
	}
	in := &input{source: r}
	if seeker, ok := r.(io.Seeker); ok {
		if start, err := seeker.Seek(0, io.SeekCurrent); err == nil {
			in.seeker = seeker
			in.start = start
		}
	}
	return in
}

func (in *input) reader() io.Reader {
	if in == nil {
		return nil
	}
	return in
}

func (in *input) rewindable() bool { return in == nil || in.seeker != nil }

// failed reports whether the caller's reader returned an error.
func (in *input) failed() bool { return in != nil && in.broken.Load() }

func (in *input) Read(p []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.takenBack {
		return 0, io.ErrClosedPipe
	}
	n, err := in.source.Read(p)
	in.touched = in.touched || n > 0
	if err != nil && err != io.EOF {
		in.broken.Store(true)
	}
	return n, err
}

// takeBack ends the provider's use of the reader, and reports whether it is back at its start.
func (in *input) takeBack() bool {
	if in == nil {
		return true
	}
	if in.seeker != nil {
		in.mu.Lock()
	} else if locked := in.mu.TryLock(); !locked {
		return false // A Read is blocked, and may yet consume something.
	}
	defer in.mu.Unlock()
	in.takenBack = true
	if in.seeker == nil {
		return !in.touched
	}
	_, err := in.seeker.Seek(in.start, io.SeekStart)
	return err == nil
}
