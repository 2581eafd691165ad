package hosted

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
)

// Stream is a writer that passes its input on without the launcher's mark.
type Stream struct {
	w      io.Writer
	mark   []byte // its first byte is in no other place
	held   []byte // what may be the start of the mark
	final  bool   // what follows the mark is dropped
	ended  bool
	status int
}

const (
	// statusDigits follow the mark. They hold the exit code, and the bit outOfMemory.
	statusDigits = 3
	outOfMemory  = 1 << 8
)

func newStream(w io.Writer, tag shell.Tag) *Stream {
	return &Stream{w: providerkit.OrDiscard(w), mark: []byte("\xff\xfe" + tag)}
}

// NewFinalStream returns a stream that ends at the mark with this tag, and drops the rest.
func NewFinalStream(w io.Writer, tag shell.Tag) *Stream {
	s := newStream(w, tag)
	s.final = true
	return s
}

// ExitCode is the one that came with the mark.
func (s *Stream) ExitCode() int { return s.status &^ outOfMemory }

// Ended reports whether the mark has come.
func (s *Stream) Ended() bool { return s.ended }

func (s *Stream) Write(p []byte) (int, error) {
	switch {
	case s.ended && s.final:
		return len(p), nil
	case s.ended:
		return len(p), s.pass(p)
	}
	data := p
	if len(s.held) > 0 {
		data = slices.Concat(s.held, p)
	}
	cut := s.markStart(data)
	end := cut + len(s.mark) + statusDigits
	if end > len(data) {
		s.held = bytes.Clone(data[cut:])
		return len(p), s.pass(data[:cut])
	}
	code, err := strconv.ParseUint(string(data[end-statusDigits:end]), 10, 9)
	if err != nil {
		return 0, errors.New("the command's exit code is damaged")
	}
	s.held = nil
	s.ended = true
	s.status = int(code)
	if s.final {
		return len(p), s.pass(data[:cut])
	}
	return len(p), s.pass(slices.Concat(data[:cut], data[end:]))
}

// markStart returns where the mark begins in data, even if data ends partway through it, or else len(data).
func (s *Stream) markStart(data []byte) int {
	if i := bytes.Index(data, s.mark); i >= 0 {
		return i
	}
	if i := bytes.LastIndexByte(data, s.mark[0]); i >= 0 && bytes.HasPrefix(s.mark, data[i:]) {
		return i
	}
	return len(data)
}

// Flush passes on what is held back, for a stream that has ended with no mark.
func (s *Stream) Flush() error {
	defer func() { s.held = nil }()
	return s.pass(s.held)
}

func (s *Stream) pass(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	_, err := s.w.Write(data)
	if err != nil && !s.final { // a final stream's writer is the adapter's own
		return providerkit.OutputError(err)
	}
	return err
}
