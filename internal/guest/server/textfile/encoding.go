// Package textfile reads and edits text as a model sees it: in UTF-8, with lines that end in LF. It keeps a file's own
// encoding and line ends, and never guesses an encoding. Its errors are sentences for the model.
package textfile

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Problem is an error that the model can mend.
type Problem string

func (p Problem) Error() string { return string(p) }

func problem(format string, args ...any) error { return Problem(fmt.Sprintf(format, args...)) }

const (
	examples      = "windows-1252, gbk, shift_jis, euc-kr or utf-16le"
	byteOrderMark = "\ufeff"
)

// Encoding is how a file stores its characters. The zero Encoding is UTF-8, in which no other bytes are accepted.
type Encoding struct {
	name  string
	codec encoding.Encoding
	// isMarked means that a new file gets a byte order mark, by which programs know its encoding.
	isMarked bool
}

// pythonNames has the names that models know from Python, and that browsers lack.
var pythonNames = map[string]string{
	"ascii":     "utf-8", // Browsers take it for windows-1252.
	"latin-1":   "latin1",
	"utf16":     "utf-16le",
	"utf-8-sig": "utf-8",
	"utf-16-le": "utf-16le",
	"utf-16-be": "utf-16be",
	"mac-roman": "macintosh",
	"cp932":     "shift_jis",
	"cp936":     "gbk",
	"cp949":     "euc-kr",
	"cp950":     "big5",
}

// ParseEncoding takes the names that browsers do, and some of Python's. The empty name is the zero Encoding.
func ParseEncoding(name string) (Encoding, error) {
	if name == "" {
		return Encoding{}, nil
	}
	label := strings.ReplaceAll(strings.ToLower(name), "_", "-")
	codec, err := htmlindex.Get(cmp.Or(pythonNames[label], label))
	if err != nil || codec == encoding.Replacement {
		return Encoding{}, problem("There is no encoding %.40q here. Give one such as %s.", name, examples)
	}
	canonical, _ := htmlindex.Name(codec) // It came from the same index.
	isMarked := label == "utf-8-sig" || strings.HasPrefix(canonical, "utf-16")
	return Encoding{name: canonical, codec: codec, isMarked: isMarked}, nil
}

// newReader decodes r, and drops a byte order mark, which overrides the encoding.
func (e Encoding) newReader(r io.Reader) io.Reader {
	var decoder transform.Transformer = transform.Nop
	if e.codec != nil {
		decoder = e.codec.NewDecoder()
	}
	return transform.NewReader(r, unicode.BOMOverride(decoder))
}

// ForFile returns the encoding that a file's byte order mark declares, as reading does, or else e.
func (e Encoding) ForFile(data []byte) Encoding {
	for mark, name := range map[string]string{byteOrderMark: "", "\xff\xfe": "utf-16le", "\xfe\xff": "utf-16be"} {
		if bytes.HasPrefix(data, []byte(mark)) {
			e, _ = ParseEncoding(name) // It is a known one.
		}
	}
	return e
}

// IsBinary reports whether a file that starts so is no text.
func (e Encoding) IsBinary(start []byte) bool {
	return bytes.IndexByte(start, 0) >= 0 && !strings.HasPrefix(e.ForFile(start).name, "utf-16")
}

// check refuses a part of a file, after decoding, that is not text.
func (e Encoding) check(what string, text []byte) error {
	if bytes.IndexByte(text, 0) >= 0 {
		return problem("%s has a NUL, so it is binary, or text in UTF-16. Use code, or set encoding to utf-16le.", what)
	}
	if !utf8.Valid(text) {
		return problem("%s is not UTF-8. If it is text, set encoding to the file's own, such as %s.", what, examples)
	}
	return nil
}

// Decode returns a whole file's text, provided that [Encoding.Encode] would give the same bytes back.
func (e Encoding) Decode(data []byte) (string, error) {
	if e.codec == nil {
		return string(data), e.check("The file", data)
	}
	text, err := e.codec.NewDecoder().Bytes(data)
	if err == nil {
		var again []byte
		again, err = e.codec.NewEncoder().Bytes(text)
		if err == nil && bytes.Equal(again, data) {
			return string(text), e.check("The file", text)
		}
	}
	return "", problem(
		"The file has bytes that would change if it were saved as %s. Give its own encoding, or use code.", e.name)
}

// Encode returns the bytes of a text.
func (e Encoding) Encode(text string) ([]byte, error) {
	if e.codec == nil {
		return []byte(text), nil
	}
	data, read, err := transform.Bytes(e.codec.NewEncoder(), []byte(text))
	if err != nil {
		missing, _ := utf8.DecodeRuneInString(text[read:])
		return nil, problem("The encoding %s has no %q.", e.name, missing)
	}
	return data, nil
}

// EncodeNew is [Encoding.Encode] for a new file.
func (e Encoding) EncodeNew(text string) ([]byte, error) {
	if e.isMarked {
		text = byteOrderMark + strings.TrimPrefix(text, byteOrderMark)
	}
	return e.Encode(text)
}
