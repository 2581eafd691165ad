package textfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

// toLF is a transformer that turns CRLF, and a CR alone, into LF.
type toLF struct{ afterCR bool }

func (t *toLF) Reset() { t.afterCR = false }

func (t *toLF) Transform(dst, src []byte, _ bool) (written, read int, err error) {
	for _, c := range src {
		if written == len(dst) {
			return written, read, transform.ErrShortDst
		}
		read++
		endsCRLF := t.afterCR && c == '\n'
		t.afterCR = c == '\r'
		if endsCRLF {
			continue
		}
		if c == '\r' {
			c = '\n'
		}
		dst[written] = c
		written++
	}
	return written, read, nil
}

func withLF(text string) string {
	converted, _, _ := transform.String(&toLF{}, text) // It takes any bytes.
	return converted
}

// Lines reads a file's lines, which may end in LF, CRLF or CR.
type Lines struct {
	encoding Encoding
	r        *bufio.Reader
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
	text := transform.NewReader(e.newReader(r), &toLF{})
	return &Lines{encoding: e, r: bufio.NewReaderSize(text, maxLine)}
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
		_, l.inLong, err = l.r.ReadLine()
		if err != nil {
			return nil, err
		}
	}
	// ReadLine would return a line that an error has cut short as a whole one.
	text, err = l.r.ReadSlice('\n')
	switch {
	case err == nil:
		text = text[:len(text)-1]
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
