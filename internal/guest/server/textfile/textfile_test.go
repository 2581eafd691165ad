package textfile_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sandbind/sandbind/internal/guest/server/textfile"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

const noLimit = 1 << 30

// readAll returns the lines with a bar after each, and the error that ended them, unless that is the file's end.
func readAll(t *testing.T, file io.Reader, encoding string) (string, error) {
	lines := textfile.NewLines(file, 0, Must(textfile.ParseEncoding(encoding))(t), 16)
	var all string
	for {
		line, err := lines.Next()
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err != nil {
			return all, err
		}
		if line.Cut {
			line.Text += "…"
		}
		all += line.Text + "|"
	}
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	for _, c := range []struct{ file, encoding, want string }{
		{"a\nb", "", "a|b|"},
		{"a\r\n\r\nb\r\n", "", "a||b|"},
		{"a\r\rb\r", "", "a||b|"},
		{"a\rb\nc\n", "", "a\rb|c|"},
		{"\x93\xfa", "cp932", "日|"},
		{"\x93\xfa", "Shift_JIS", "日|"},
		{"\ufeffa\n", "", "a|"},
		{"\xff\xfea\x00\r\x00\n\x00\xe9\x00", "", "a|é|"},
		{"M\xfcnchen \x805", "CP1252", "München €5|"},
		{"\xd6\xd0\xce\xc4", "gbk", "中文|"},
		{"a" + strings.Repeat("é", 30) + "\nb", "", "aééééééé…|b|"},
		{"", "", ""},
	} {
		got := Must(readAll(t, iotest.OneByteReader(strings.NewReader(c.file)), c.encoding))(t)
		Equal(t, fmt.Sprintf("the lines of %q", c.file), got, c.want)
	}
}

func TestALineThatIsNotTextIsNamed(t *testing.T) {
	got, err := readAll(t, strings.NewReader("city\nM\xfcnchen\n"), "")
	Equal(t, "the lines before it", got, "city|")
	Mentions(t, err, "Line 2 is not UTF-8", "windows-1252")
	Mentions(t, Err(readAll(t, strings.NewReader("a\x00b\x00"), "")), "Line 1 has a NUL", "utf-16le")
	Mentions(t, Err(textfile.ParseEncoding("klingon")), `no encoding "klingon"`)

	got, err = readAll(t, io.MultiReader(strings.NewReader("one\n10"), iotest.ErrReader(io.ErrUnexpectedEOF)), "")
	Equal(t, "the lines of a cut stream", got, "one|")
	Is(t, err, io.ErrUnexpectedEOF)
}

func TestAnEncodingChangesNoOtherByte(t *testing.T) {
	// The second byte of this character is "\" in ASCII.
	const inGBK = "\x81\x5c"
	Mentions(t, Err(textfile.Encoding{}.Decode([]byte(inGBK))), "not UTF-8")
	gbk := Must(textfile.ParseEncoding("gbk"))(t)
	text := Must(gbk.Decode([]byte(inGBK)))(t)
	Equal(t, "the bytes again", string(Must(gbk.Encode(text))(t)), inGBK)
	Mentions(t, Err(gbk.Decode([]byte("\xff"))), "would change")
	Mentions(t, Err(Must(textfile.ParseEncoding("utf-8"))(t).Decode([]byte("\xff"))), "would change")
	Mentions(t, Err(gbk.Encode("中😀")), "gbk has no '😀'")

	utf16 := Must(textfile.ParseEncoding("utf-16"))(t)
	Equal(t, "a new file", string(Must(utf16.EncodeNew("a"))(t)), "\xff\xfea\x00")
}

func TestEditsKeepLineEnds(t *testing.T) {
	for _, c := range []struct{ file, old, replacement, want string }{
		{"a\r\nb\r\n", "a\nb", "1\n2\n3", "1\r\n2\r\n3\r\n"},
		{"a\rb\r", "a\nb", "1\n2", "1\r2\r"},
		{"a\r\nlast line", "line", "line\nmore", "a\r\nlast line\r\nmore"},
		{"a\rlast line", "line", "line\nmore", "a\rlast line\rmore"},
		{"x\r\nx\nx", "x", "1\n2", "1\r\n2\r\n1\n2\n1\n2"},
		{"a\r\nb", "\nb", "", "a"},
		{"a\nb\n", "a\r\nb", "1\r\n2", "1\n2\n"},
		{"a\r\nb\r\n", "\r", "", "a\nb\n"},
		{"a\r\nb\r\n", "\r\n", "\n", "a\nb\n"},
		{"a\nb\r\n", "\n", "\r\n", "a\r\nb\r\n"},
		{"tr -d '\r'\n", "tr", "set -e\ntr", "set -e\ntr -d '\r'\n"},
		{"h\r\n1,'x\ny'\r\n", "h\n1,'x\ny'", "H\n1,'x\ny'", "H\r\n1,'x\ny'\r\n"},
		{"a\nb\r\nc\r\n", "a\nb\nc", "a\nb\nC", "a\nb\r\nC\r\n"},
		{"one line", "line", "a\r\nb", "one a\r\nb"},
	} {
		got, _, err := textfile.Edit{Old: c.old, New: c.replacement, All: true}.Apply(c.file, noLimit)
		OK(t, err)
		Equal(t, fmt.Sprintf("the edit of %q", c.file), got, c.want)
	}
}

func TestAnEditIsTheSameWithAnyLineEnd(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	randomText := func(longest int) string {
		text := make([]byte, random.IntN(longest+1))
		for i := range text {
			text[i] = "ab\n"[random.IntN(3)]
		}
		return string(text)
	}
	for range 5000 {
		edit := textfile.Edit{Old: "ab\n"[random.IntN(3):][:1] + randomText(2), New: randomText(3), All: true}
		file := randomText(8) + "\n" + randomText(4) + edit.Old + randomText(4)
		for _, end := range []string{"\n", "\r\n", "\r"} {
			got, count, err := edit.Apply(strings.ReplaceAll(file, "\n", end), noLimit)
			OK(t, err)
			want := strings.ReplaceAll(strings.ReplaceAll(file, edit.Old, edit.New), "\n", end)
			Equal(t, fmt.Sprintf("%#v in %q, with %q", edit, file, end), got, want)
			Equal(t, "the count", count, strings.Count(file, edit.Old))
		}
	}
}

func TestAnEditThatIsUnclearOrTooLargeIsRefused(t *testing.T) {
	for why, edit := range map[string]textfile.Edit{
		"is empty":         {},
		"not in the file":  {Old: "column"},
		"at least 3 times": {Old: "row"},
		"at least 2 times": {Old: "row\nrow\n"},
		"would grow":       {Old: "row", New: strings.Repeat("x", 1<<19), All: true},
	} {
		_, _, err := edit.Apply("row\nrow\nrow\n", 1<<20)
		Mentions(t, err, why)
		_, _, err = edit.Apply("row\rrow\rrow\r", 1<<20)
		Mentions(t, err, why)
	}
}

func TestAnEditAllocatesInProportionToItsFile(t *testing.T) {
	commas := strings.Repeat(",", 4<<20)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, count, err := textfile.Edit{Old: ",", New: ";", All: true}.Apply(commas, noLimit)
	runtime.ReadMemStats(&after)
	OK(t, err)
	Equal(t, "the count", count, len(commas))
	Equal(t, "whether it took under 64 MiB", after.TotalAlloc-before.TotalAlloc < 64<<20, true)
}

func BenchmarkEdit(b *testing.B) {
	const row = "2026-01-01,widget,1,0.00\r\n"
	rows := strings.Repeat(row, 300<<10/len(row)) + "total"
	b.Run("repeated rows", func(b *testing.B) {
		edit := textfile.Edit{Old: strings.Repeat(row, 3<<10/len(row)) + "total", New: "x"}
		for b.Loop() {
			_, _, err := edit.Apply(rows, noLimit)
			OK(b, err)
		}
	})
	b.Run("4 MiB of commas", func(b *testing.B) {
		commas := strings.Repeat(",", 4<<20)
		for b.Loop() {
			_, _, err := textfile.Edit{Old: ",", New: ";", All: true}.Apply(commas, noLimit)
			OK(b, err)
		}
	})
}
