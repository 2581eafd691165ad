package providers_test

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
)

func ExampleOutputBuffer() {
	out := providers.NewOutputBuffer(4, 4) // give it to a Command as both Stdout and Stderr
	fmt.Fprint(out, "café, thé et gâteau")
	fmt.Println(out)
	// Output:
	// caf
	// [15 bytes dropped]
	// teau
}

func TestOutputBufferKeepsTheMostThatFitsBetweenCharacters(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "é", "€", "😀", "\xff", "\x80"}
	for range 20_000 {
		var text string
		for range random.IntN(40) {
			text += pieces[random.IntN(len(pieces))]
		}
		headSize, tailSize := random.IntN(12), random.IntN(12)
		b := providers.NewOutputBuffer(headSize, tailSize)
		for rest := text; rest != ""; {
			n := 1 + random.IntN(1+random.IntN(len(rest)))
			Equal(t, "bytes written", Must(io.WriteString(b, rest[:n]))(t), n)
			rest = rest[n:]
		}
		wantHead, wantTail := text, ""
		if len(text) > headSize+tailSize {
			for i := range text {
				if i <= headSize {
					wantHead = text[:i]
				}
				if len(text)-i <= tailSize && wantTail == "" {
					wantTail = text[i:]
				}
			}
		}
		head, tail, dropped := b.Parts()
		Equal(
			t,
			fmt.Sprintf("%q cut to %d and %d", text, headSize, tailSize),
			fmt.Sprintf(
				"%q %q %d",
				head,
				tail,
				dropped,
			),
			fmt.Sprintf("%q %q %d", wantHead, wantTail, len(text)-len(wantHead)-len(wantTail)),
		)
	}
}

func TestOutputBufferOfAnySize(t *testing.T) {
	for b, want := range map[*providers.OutputBuffer]string{
		{}: "\n[4 bytes dropped]\n", providers.NewOutputBuffer(-1, 1): "\n[3 bytes dropped]\nt", providers.NewOutputBuffer(math.MaxInt, math.MaxInt): "text",
	} {
		fmt.Fprint(b, "text")
		Equal(t, "the text", b.String(), want)
	}
}

func TestOutputBufferStopsGrowing(t *testing.T) {
	b := providers.NewOutputBuffer(1000, 1000)
	line := []byte(strings.Repeat("x", 80))
	Equal(t, "allocations for 8 MB", testing.AllocsPerRun(1, func() {
		for range 100_000 {
			_, _ = b.Write(line)
		}
	}), 0)
}
