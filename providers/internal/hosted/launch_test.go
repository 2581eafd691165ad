package hosted

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
)

func TestStreamFindsItsMarkHoweverItIsCut(t *testing.T) {
	for size := 1; size < 70; size++ {
		var got strings.Builder
		l := NewLaunch(providers.Command{Stdout: &got, Stderr: &got})
		output := "a\xff\xff\xfe" + string(l.Tag[:9]) + "b\xff"
		for piece := range slices.Chunk([]byte(output+"\xff\xfe"+string(l.Tag)+"042later"), size) {
			Equal(t, "bytes taken", Must(l.Streams[0].Write(piece))(t), len(piece))
		}
		Equal(
			t,
			"the result",
			fmt.Sprintf("%q %v %d", &got, l.Ended(), l.ExitCode()),
			fmt.Sprintf("%q true 42", output+"later"),
		)
	}
}

func TestOnlyTheLastWordsOfAMessageGiveItsKind(t *testing.T) {
	Equal(
		t,
		"the kind",
		FileErrorKind("mv: cannot move '/permission denied/a': No space left on device"),
		providers.ErrCapacity,
	)
	Equal(t, "the kind", FileErrorKind("mv: Input/output error"), nil)
}

func FuzzParseListing(f *testing.F) {
	f.Add("81a4 4 2026-01-02 03:04:05.000000006 +0000 ./a b\n/\n41ed 0 2026-01-02 03:04:05.0 +0100 ./d/\n")
	f.Add("81a4 4 ./a/")
	f.Fuzz(func(t *testing.T, listing string) {
		infos, _ := parseListing(listing)
		for _, info := range infos {
			if info.Name == "" || info.Name == "." || info.Name == ".." || strings.Contains(info.Name, "/") {
				t.Fatalf("accepted the name %q", info.Name)
			}
		}
	})
}
