package lifecycle

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestInputIsTakenBackOnlyIfItIsWhole(t *testing.T) {
	for name, c := range map[string]struct {
		source io.Reader
		read   int64
		whole  bool
	}{
		"rewound": {strings.NewReader("text"), 2, true},
		"unread":  {bytes.NewBufferString("text"), 0, true},
		"read":    {bytes.NewBufferString("text"), 2, false},
	} {
		in := newInput(c.source)
		Must(io.CopyN(io.Discard, in, c.read))(t)
		Equal(t, name, in.takeBack(), c.whole)
		Is(t, Err(in.Read(make([]byte, 1))), io.ErrClosedPipe)
		Equal(t, "what is left is all of it", string(Must(io.ReadAll(c.source))(t)) == "text", c.whole)
	}
}

func TestInputIsNotTakenFromABlockedRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		defer w.Close()
		in := newInput(r)
		go func() { _, _ = in.Read(make([]byte, 1)) }()
		synctest.Wait()
		Equal(t, "taken back", in.takeBack(), false)
	})
}
