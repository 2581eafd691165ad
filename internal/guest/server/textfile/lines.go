package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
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

// NewLines returns a reader that cuts each line at maxLine bytes. size is the file's, or zero if that is not known.
func NewLines(r io.Reader, size int64, e Encoding, maxLine int) *Lines {
	// A search reads many small files. Decoding can make one three times as long, and it may be growing.
	room := math.MaxInt
	if size > 0 {
		room = int(min(3*size+1024, math.MaxInt32))
	}
	maxLine = min(maxLine, room)
	text := bufio.NewReaderSize(e.newReader(r), min(sampleSize, room))
	start, _ := text.Peek(text.Size()) // The decoder returns its error again.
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
	text, isCut, err := l.NextBytes()
	if err != nil {
		return Line{}, err
	}
	if err := l.encoding.check(fmt.Sprint("Line ", l.number), text); err != nil {
		return Line{}, err
	}
	return Line{Number: l.number, Text: string(text), Cut: isCut}, nil
}

// NextBytes is [Lines.Next] for a line that need not be text. The next call overwrites it.
func (l *Lines) NextBytes() (text []byte, isCut bool, _ error) {
	text, err := l.read()
	if l.inLong {
		text = withoutPartialRune(text)
	}
	return text, l.inLong, err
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
