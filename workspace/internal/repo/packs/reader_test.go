package packs

import (
	"context"
	"io"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// onePack holds the last pack that it was given.
type onePack struct{ data []byte }

func (o *onePack) Put(_ context.Context, _ string, data []byte) error {
	o.data = data
	return nil
}

func (o *onePack) Get(context.Context, string, int64) ([]byte, error) { return o.data, nil }

func TestAWrongChunkInAnIntactPackIsDamage(t *testing.T) {
	var objects onePack
	w := NewWriter(t.Context(), &objects)
	first := Must(w.Add(strings.NewReader("first"), 5, Files))(t)[0]
	Must(w.Add(strings.NewReader("other"), 5, Files))(t)
	w.Flush()
	pack := Must(w.Wait())(t)[0]
	read := func(c Chunk) ([]byte, error) {
		return io.ReadAll(NewReader(&objects, map[ID]Pack{pack.ID: pack}).Open(t.Context(), []Chunk{c}, 0))
	}
	Equal(t, "the content", string(Must(read(first))(t)), "first")

	for name, edit := range map[string]func(*Chunk){
		"other bytes":         func(c *Chunk) { c.Offset = 5 },
		"past the end":        func(c *Chunk) { c.Offset = 1<<32 - 1 },
		"in an unlisted pack": func(c *Chunk) { c.Pack ^= 1 },
	} {
		t.Run(name, func(t *testing.T) {
			wrong := first
			edit(&wrong)
			data, err := read(wrong)
			Is(t, err, tree.ErrDamaged)
			Equal(t, "bytes given", len(data), 0)
		})
	}
}
