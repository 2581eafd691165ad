package terminal_test

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/toolkit/internal/terminal"
)

var cases = []struct{ name, printed, left string }{
	{"plain text", "a\tb\n\nc é 😀\n", "a\tb\n\nc é 😀\n"},
	{"CRLF", "a\r\nb\r\n", "a\nb\n"},
	{"NUL and a bell", "a\x00b\a\u009b", "a␀b"},
	{"colours", "\x1b[1;31merror\x1b[0m\x1b(B: x", "error: x"},
	{"a bar", "10%\r55%\r100%\ndone", "100%\ndone"},
	{"a shorter redraw", "working...\rok\x1b[K\n", "ok\n"},
	{"an erased row", "working...\x1b[2K\x1b[1Gok", "ok"},
	{"two bars", "a 1\nb 1\n\x1b[2Aa 2\nb 2\n", "a 2\nb 2\n"},
	{"erased rows", "keep\na\nb\n\x1b[2F\x1b[Jend", "keep\nend"},
	{"a spinner", "wait |\b/\b-\bok", "wait ok"},
	{"a link", "\x1b]8;;http://é\x1b\\name\x1b]8;;\a", "name"},
	{"a sequence with no end", "\x1b]0;title\nwarning\n", "\nwarning\n"},
	{"a cleared screen", "first\n\x1b[H\x1b[2Jsecond", "first\nsecond"},
	{"other encodings", "M\xfcnchen \x9b5 \xe2\x82", "M\ufffdnchen \ufffd5 \ufffd"},
	{"a long line", strings.Repeat("é", 10_000) + "\nx", strings.Repeat("é", 10_000) + "\nx"},
	{"many lines", strings.Repeat("line\n", 1000), strings.Repeat("line\n", 1000)},
	{"a far move", "\x1b[999999999999Cx", strings.Repeat(" ", 256) + "x"},
}

func render(printed string) string {
	var left strings.Builder
	screen := terminal.NewScreen(&left)
	_, _ = screen.Write([]byte(printed)) // It never fails.
	screen.Flush()
	return left.String()
}

func TestWhatIsLeftOnTheScreen(t *testing.T) {
	for _, c := range cases {
		Equal(t, c.name, render(c.printed), c.left)
	}
}

func FuzzScreen(f *testing.F) {
	for _, c := range cases {
		f.Add(c.printed)
	}
	f.Fuzz(func(t *testing.T, printed string) {
		var left strings.Builder
		screen := terminal.NewScreen(&left)
		for i := range len(printed) {
			Must(screen.Write([]byte{printed[i]}))(t)
		}
		screen.Flush()
		Equal(t, "the text, written a byte at a time", left.String(), render(printed))
		Equal(t, "whether it is UTF-8", utf8.ValidString(left.String()), true)
		isForbidden := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }
		Equal(t, "whether it has a control character", strings.ContainsFunc(left.String(), isForbidden), false)
		Equal(t, "whether it grew within bounds", left.Len() <= 128*len(printed), true)
	})
}
