package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// sampleSize is how much of a file tells whether its lines end in CR.
const sampleSize = 64 << 10

// endsLinesWithCR reports whether a file that starts so has lines that end in CR alone. In any other file, such a CR
// is an ordinary character, as it is to grep.
func endsLinesWithCR(start string) bool {
	start = start[:min(len(start), sampleSize)]
	return strings.Contains(start, "\r") && !strings.Contains(start, "\n")
}

// Lines reads a file's lines, which may end in LF, CRLF or CR.
type Lines struct {
	encoding Encoding
	r        *bufio.Reader
	end      byte
	number   int
	inLong   bool // the rest of a long line is unread
}

// Line is one line, without its end.
type Line struct {
	Number int
	Text   string
	// Cut means that Text is only its start.
	Cut bool
}

// NewLines returns a reader that cuts each line at maxLine bytes.
func NewLines(r io.Reader, e Encoding, maxLine int) *Lines {
	text := bufio.NewReaderSize(e.newReader(r), sampleSize)
	start, _ := text.Peek(sampleSize) // The decoder returns its error again.
	end := byte('\n')
	if endsLinesWithCR(string(start)) {
		end = '\r'
	}
	// The wrapper keeps bufio from reusing the larger buffer.
	return &Lines{encoding: e, end: end, r: bufio.NewReaderSize(struct{ io.Reader }{text}, maxLine)}
}

// Count returns how many lines have been read or skipped.
func (l *Lines) Count() int { return l.number }

// Skip passes over a line, whatever it holds. After the last it returns io.EOF.
func (l *Lines) Skip() error {
	_, err := l.read()
	return err
}

// Next returns a line, or a [Problem] if that is not text. After the last it returns io.EOF.
func (l *Lines) Next() (Line, error) {
	text, err := l.read()
	if err != nil {
		return Line{}, err
	}
	if l.inLong {
		text = withoutPartialRune(text)
	}
	if err := l.encoding.check(fmt.Sprint("Line ", l.number), text); err != nil {
		return Line{}, err
	}
	return Line{Number: l.number, Text: string(text), Cut: l.inLong}, nil
}

func (l *Lines) read() (text []byte, err error) {
	for l.inLong {
		_, err = l.r.ReadSlice(l.end)
		l.inLong = errors.Is(err, bufio.ErrBufferFull)
		if err != nil && !l.inLong {
			return nil, err
		}
	}
	text, err = l.r.ReadSlice(l.end)
	switch {
	case err == nil:
		text = bytes.TrimSuffix(text[:len(text)-1], []byte("\r"))
	case errors.Is(err, bufio.ErrBufferFull):
		l.inLong = true
	case err != io.EOF || len(text) == 0:
		return nil, err
	}
	l.number++
	return text, nil
}

func withoutPartialRune(text []byte) []byte {
	for start := len(text) - 1; start >= max(0, len(text)-utf8.UTFMax); start-- {
		if utf8.RuneStart(text[start]) && !utf8.FullRune(text[start:]) {
			return text[:start]
		}
	}
	return text
}
