// Package terminal turns what a program printed into the text that a terminal would leave: without colours or
// control characters, and with only the last state of a line that was drawn again.
//
// It follows the cursor only within the latest lines, as progress bars need. Clearing the screen erases nothing.
package terminal

import (
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi/parser"
)

const (
	// height is how many rows the cursor can always go back to.
	height = 64
	// width is where a long line goes on in a new row. The text has no line break there.
	width = 4096
	// maxParameter bounds a move of the cursor, and so the spaces that a few bytes can add.
	maxParameter = 256
)

// Screen is a writer that passes on each row once nothing can change it. What it passes on is UTF-8, with no control
// character but tabs and newlines. Its memory is bounded.
type Screen struct {
	out    io.Writer
	rows   []row
	y, x   int
	unread []byte // the start of a character

	// returned means that a carriage return has gone back over this row.
	returned    bool
	overwritten bool

	state     parser.State
	parameter int // of the control sequence that is being read
}

type row struct {
	cells []rune
	// wraps means that the line goes on in the next row.
	wraps bool
}

// NewScreen returns a screen that writes to out, which must not fail.
func NewScreen(out io.Writer) *Screen { return &Screen{out: out, rows: make([]row, 1)} }

// Write never fails.
func (s *Screen) Write(p []byte) (int, error) {
	data := p
	if len(s.unread) > 0 {
		data = slices.Concat(s.unread, p)
	}
	for utf8.FullRune(data) {
		r, size := utf8.DecodeRune(data)
		s.read(r)
		data = data[size:]
	}
	s.unread = slices.Clone(data)
	return len(p), nil
}

// Flush passes on the rest. The screen must not be used afterwards.
func (s *Screen) Flush() {
	if len(s.unread) > 0 {
		s.read(utf8.RuneError)
	}
	s.rows[len(s.rows)-1].wraps = true // No newline has ended it.
	s.passOn(len(s.rows))
}

// Overwritten reports whether any text was printed over after a carriage return. That is how a progress bar is drawn,
// but also what becomes of data that has stray ones.
func (s *Screen) Overwritten() bool { return s.overwritten }

func (s *Screen) read(r rune) {
	if r == '\n' {
		// A terminal would let a sequence with no end swallow all later output.
		s.state = parser.GroundState
	}
	if r >= utf8.RuneSelf {
		if s.state == parser.GroundState && !unicode.IsControl(r) {
			s.print(r)
		}
		return
	}
	before := s.state
	state, action := parser.Table.Transition(before, byte(r))
	s.state = state
	inControlSequence := before == parser.CsiEntryState || before == parser.CsiParamState
	switch {
	case action == parser.PrintAction:
		s.print(r)
	case action == parser.ExecuteAction:
		s.execute(r)
	case action == parser.ClearAction:
		s.parameter = 0
	case action == parser.ParamAction && unicode.IsDigit(r):
		s.parameter = min(10*s.parameter+int(r-'0'), maxParameter)
	case action == parser.DispatchAction && inControlSequence:
		s.dispatch(r)
	}
}

func (s *Screen) print(r rune) {
	if s.x >= width {
		s.rows[s.y].wraps = true
		s.nextRow()
	}
	current := &s.rows[s.y]
	if s.returned && s.x < len(current.cells) {
		s.overwritten = true
	}
	for len(current.cells) <= s.x {
		current.cells = append(current.cells, ' ')
	}
	current.cells[s.x] = r
	s.x++
}

// execute obeys a control character.
func (s *Screen) execute(r rune) {
	switch r {
	case '\n', '\v', '\f':
		s.nextRow()
	case '\r':
		s.x = 0
		s.returned = true
	case '\b':
		s.x = max(s.x-1, 0)
	case '\t':
		s.print(r)
	case 0:
		s.print('␀') // A terminal would show nothing, and so join what it separates.
	}
}

// dispatch obeys a control sequence, by its last character.
func (s *Screen) dispatch(final rune) {
	count := max(s.parameter, 1)
	switch final {
	case 'A': // up
		s.y = max(s.y-count, 0)
	case 'B': // down
		s.y = min(s.y+count, len(s.rows)-1)
	case 'C': // forward
		s.x += count
	case 'D': // back
		s.x = max(s.x-count, 0)
	case 'F': // up, to the start of the row
		s.y = max(s.y-count, 0)
		s.x = 0
	case 'G': // to a column
		s.x = count - 1
	case 'J': // erase in the screen
		if s.parameter == 0 {
			s.eraseRestOfRow()
			s.rows = s.rows[:s.y+1]
		}
	case 'K': // erase in the row
		if s.parameter != 0 {
			s.x = 0
		}
		s.eraseRestOfRow()
	}
	if final == 'A' || final == 'B' || final == 'C' {
		s.x = min(s.x, max(len(s.rows[s.y].cells), maxParameter))
	}
}

func (s *Screen) eraseRestOfRow() {
	current := &s.rows[s.y]
	current.cells = current.cells[:min(s.x, len(current.cells))]
}

func (s *Screen) nextRow() {
	s.returned = false
	s.x = 0
	s.y++
	if s.y == len(s.rows) {
		s.rows = append(s.rows, row{})
	}
	if s.y >= 2*height {
		s.passOn(height)
		s.y -= height
	}
}

// passOn writes out the first n rows, and drops them.
func (s *Screen) passOn(n int) {
	var text strings.Builder
	for _, done := range s.rows[:n] {
		text.WriteString(string(done.cells))
		if !done.wraps {
			text.WriteByte('\n')
		}
	}
	_, _ = io.WriteString(s.out, text.String()) // It must not fail.
	s.rows = slices.Delete(s.rows, 0, n)
}
