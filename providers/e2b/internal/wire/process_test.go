package wire

import (
	"bytes"
	"errors"
	"io"
	"testing"
)

func FuzzStream(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x24{\"event\":{\"data\":{\"stdout\":\"aGkK\"}}}\x02\x00\x00\x00\x02{}"))
	f.Add([]byte("\x00\xff\xff\xff\xff"))
	f.Add([]byte("\x00\x00\x00\x00\x02{}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		source := bytes.NewReader(data)
		s := &Stream{body: io.NopCloser(source), redact: func(text string) string { return text }}
		for {
			next := len(data) - source.Len()
			_, err := s.Next()
			if errors.Is(err, io.EOF) && (next == len(data) || data[next] != flagLastFrame) {
				t.Fatal("a stream ended cleanly without a last frame")
			}
			if len(s.frame) > maxFrame {
				t.Fatalf("a frame of %d bytes was taken", len(s.frame))
			}
			if err != nil {
				return
			}
		}
	})
}
