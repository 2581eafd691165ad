//go:build linux

package files

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/textfile"
)

const (
	// maxSearchedLine is how much of a line is searched.
	maxSearchedLine = 4 << 20
	// maxShownLine is how much of one is shown, around its first match.
	maxShownLine = 300
)

// searchFile adds a file's lines that match as "name:number:text", and those around them as "name-number-text".
func (s *search) searchFile(folder *os.Root, base, name string) {
	file, info, err := disk.OpenIn(folder, base)
	if err != nil {
		s.unreadable.add(name)
		return
	}
	defer file.Close()
	content := s.buffer
	content.Reset(file)
	start, _ := content.Peek(4096) // The next read returns the error again.
	if s.encoding.IsBinary(start) {
		s.binary.add(name)
		return
	}
	lines := textfile.NewLines(content, max(info.Size(), int64(len(start)), 1), s.encoding, maxSearchedLine)
	m := matcher{search: s, name: quoteIfOdd(name)}
	for lines.Count()%1024 != 0 || !s.isOver() {
		text, isCut, err := lines.NextBytes()
		if err != nil {
			m.isPartial = m.isPartial || !errors.Is(err, io.EOF)
			break
		}
		m.isPartial = m.isPartial || isCut
		m.take(lines.Count(), text)
	}
	if m.isPartial {
		s.unreadable.add(name)
	}
	if m.isNotUTF8 {
		s.notUTF8.add(name)
	}
}

// matcher follows one file's lines.
type matcher struct {
	*search
	name      string
	isPartial bool
	isNotUTF8 bool
	// before has the latest lines that have not been shown, and showUntil is the last to show after a match.
	before    []string
	showUntil int
}

func (m *matcher) take(number int, text []byte) {
	m.isNotUTF8 = m.isNotUTF8 || !utf8.Valid(text)
	switch {
	case m.pattern.Match(text):
		for _, line := range m.before {
			m.found.add(line)
		}
		m.before = nil
		m.showUntil = number + m.Context
		m.found.add(fmt.Sprintf("%s:%d:%s", m.name, number, excerpt(text, m.pattern.FindIndex(text)[0])))
	case number <= m.showUntil:
		m.found.add(fmt.Sprintf("%s-%d-%s", m.name, number, excerpt(text, 0)))
	case m.Context > 0:
		m.before = append(m.before, fmt.Sprintf("%s-%d-%s", m.name, number, excerpt(text, 0)))
		m.before = m.before[max(0, len(m.before)-m.Context):]
	}
}

// excerpt returns a line, or of a long one what is around an offset.
func excerpt(text []byte, at int) string {
	start := max(0, min(at-maxShownLine/3, len(text)-maxShownLine))
	end := min(len(text), start+maxShownLine)
	for start > 0 && start < at && !utf8.RuneStart(text[start]) {
		start++
	}
	for end < len(text) && end > at && !utf8.RuneStart(text[end]) {
		end--
	}
	shown := strings.ToValidUTF8(string(text[start:end]), "\uFFFD")
	if start > 0 {
		shown = "…" + shown
	}
	if end < len(text) {
		shown += "…"
	}
	return shown
}
