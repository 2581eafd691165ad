package gateway

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// maxMessage bounds a WebSocket message that has to be masked.
const maxMessage = 1 << 20

// The parts of a frame's first two bytes, from RFC 6455.
const (
	finalBit     = 0x80
	reservedBits = 0x70
	controlBit   = 0x08
	maskedBit    = 0x80
	size16       = 126
	size64       = 127
)

var errFrame = errors.New("a WebSocket frame is too large, or not valid")

// maskedFrames masks what a WebSocket server sends. It joins each message's fragments, since a secret may span two.
type maskedFrames struct {
	*masker
	source io.Reader
	ready  bytes.Buffer
	// message is the data so far of one whose first frame had the opcode.
	message []byte
	opcode  byte
}

func (f *maskedFrames) Read(p []byte) (int, error) {
	for f.ready.Len() == 0 {
		if err := f.readFrame(); err != nil {
			return 0, err
		}
	}
	return f.ready.Read(p)
}

func (f *maskedFrames) readFrame() error {
	first, payload, err := readFrame(f.source, maxMessage-len(f.message))
	if err != nil {
		return err
	}
	if first&controlBit != 0 {
		payload = f.mask(payload)
		f.writeFrame(first, payload[:min(len(payload), size16-1)])
		return nil
	}
	f.opcode = cmp.Or(first&^finalBit, f.opcode)
	f.message = append(f.message, payload...)
	if first&finalBit != 0 {
		f.writeFrame(finalBit|f.opcode, f.mask(f.message))
		f.message = nil
	}
	return nil
}

func readFrame(r io.Reader, limit int) (first byte, payload []byte, _ error) {
	var header [2]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	var size [8]byte
	var err error
	switch header[1] {
	case size16:
		_, err = io.ReadFull(r, size[6:])
	case size64:
		_, err = io.ReadFull(r, size[:])
	default:
		size[7] = header[1]
	}
	if err != nil {
		return 0, nil, err
	}
	n := binary.BigEndian.Uint64(size[:])
	if header[0]&reservedBits != 0 || header[1]&maskedBit != 0 || n > uint64(limit) {
		return 0, nil, errFrame
	}
	payload = make([]byte, n)
	_, err = io.ReadFull(r, payload)
	return header[0], payload, err
}

func (f *maskedFrames) writeFrame(first byte, payload []byte) {
	switch size := len(payload); {
	case size < size16:
		f.ready.Write([]byte{first, byte(size)})
	case size <= math.MaxUint16:
		f.ready.Write(binary.BigEndian.AppendUint16([]byte{first, size16}, uint16(size)))
	default:
		f.ready.Write(binary.BigEndian.AppendUint64([]byte{first, size64}, uint64(size)))
	}
	f.ready.Write(payload)
}
