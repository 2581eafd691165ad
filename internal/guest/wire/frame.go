// Package wire is the protocol between a host and the guest in its sandbox.
//
// An exchange is one [Request] from the host, and then frames from the guest, of which the last is a result or a
// failure. It travels on a stream of package mux, or alone on a command's input and output.
package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

// Protocol is the version that this package describes. Raise it with any change that an older guest or host would
// misread. A guest of a lower version is then replaced.
const Protocol = 1

// Kind says what a frame holds.
type Kind byte

// The kinds of frame.
const (
	// KindRequest holds a [Request].
	KindRequest Kind = 'q'
	// KindAlive is empty. It comes before the work begins, and then each [Heartbeat].
	KindAlive Kind = 'a'
	// KindOutput holds an offset in 8 bytes, and the output from there. A gap between two is output that was dropped.
	KindOutput Kind = 'o'
	// KindResult holds the operation's result.
	KindResult Kind = 'r'
	// KindFailure holds an [Error].
	KindFailure Kind = 'f'
)

const (
	// Heartbeat is how often each side shows that it is there: the guest in an exchange, and the host in a session.
	Heartbeat = 10 * time.Second
	// MaxRequest bounds a request. JSON can make a tool's arguments six times as long.
	MaxRequest = 16 << 20
	// MaxChunk bounds the output in one frame.
	MaxChunk = 64 << 10

	headerSize = 5
	offsetSize = 8
)

// ErrFrame means that a frame is too large, or makes no sense.
var ErrFrame = errors.New("a frame is not valid")

// Frame returns the bytes of a frame: its kind, its size, and the parts.
func Frame(kind Kind, parts ...[]byte) []byte {
	frame := bytes.Join(append([][]byte{make([]byte, headerSize)}, parts...), nil)
	frame[0] = byte(kind)
	binary.BigEndian.PutUint32(frame[1:], uint32(len(frame)-headerSize))
	return frame
}

// OutputFrame returns a frame of up to [MaxChunk] bytes of output.
func OutputFrame(offset int64, data []byte) []byte {
	return Frame(KindOutput, binary.BigEndian.AppendUint64(nil, uint64(offset)), data)
}

// ParseOutput takes the payload of an output frame.
func ParseOutput(payload []byte) (offset int64, data []byte, _ error) {
	const maxOffset = 1 << 60
	if len(payload) < offsetSize || binary.BigEndian.Uint64(payload) > maxOffset {
		return 0, nil, fmt.Errorf("%w: output has no offset", ErrFrame)
	}
	return int64(binary.BigEndian.Uint64(payload)), payload[offsetSize:], nil
}

// ReadFrame reads a frame, and nothing after it. limit bounds a request or a result. Memory is taken only as bytes
// arrive.
func ReadFrame(r io.Reader, limit int) (Kind, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	kind := Kind(header[0])
	if kind != KindRequest && kind != KindResult {
		limit = offsetSize + MaxChunk
	}
	size := int64(binary.BigEndian.Uint32(header[1:]))
	if size > int64(limit) {
		return 0, nil, fmt.Errorf("%w: it has %d bytes, over the limit of %d", ErrFrame, size, limit)
	}
	payload, err := io.ReadAll(io.LimitReader(r, size))
	if err == nil && int64(len(payload)) < size {
		err = io.ErrUnexpectedEOF
	}
	return kind, payload, err
}

// Encode returns one of this package's values as a line of JSON.
func Encode(value any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // They hold only text, numbers, present times and JSON that has been checked.
	return text.Bytes()
}
