package textfile

import "strings"

// Edit replaces a piece of text. A line end in Old matches the file's own, and new lines end as the line that they
// are put in does. But carriage returns that an edit spells out are taken as written, so it can change line ends.
type Edit struct {
	Old, New string
	// All replaces every occurrence. Otherwise there must be just one.
	All bool
}

// Apply returns the edited text, of at most maxSize bytes, and how many replacements were made. It takes time in
// proportion to the text.
func (e Edit) Apply(text string, maxSize int) (edited string, count int, err error) {
	isLiteral := strings.Contains(e.Old, "\r") && strings.Contains(text, e.Old)
	switch {
	case isLiteral:
		return e.replaceExactly(text, maxSize)
	case endsLinesWithCR(text):
		toCR := strings.NewReplacer("\r\n", "\r", "\n", "\r")
		return Edit{Old: toCR.Replace(e.Old), New: toCR.Replace(e.New), All: e.All}.replaceExactly(text, maxSize)
	}
	return e.replaceInLines(text, maxSize)
}

func (e Edit) replaceExactly(text string, maxSize int) (string, int, error) {
	count, err := e.count(text, e.Old)
	if err != nil {
		return "", 0, err
	}
	if int64(len(text))+int64(count)*int64(len(e.New)-len(e.Old)) > int64(maxSize) {
		return "", 0, tooLarge(maxSize)
	}
	return strings.ReplaceAll(text, e.Old, e.New), count, nil
}

// replaceInLines is for a text whose lines end in LF, CRLF or some of each.
func (e Edit) replaceInLines(text string, maxSize int) (string, int, error) {
	seen := withLF(text)
	old := withLF(e.Old)
	count, err := e.count(seen, old)
	if err != nil {
		return "", 0, err
	}
	inLF := e.New
	if strings.Contains(e.Old, "\r\n") {
		inLF = withLF(e.New) // The edit was written for other line ends than the file has.
	}
	// What the two texts share keeps its bytes, since the file may have line ends of both kinds there.
	var prefix, suffix int
	if !strings.Contains(inLF, "\r") {
		prefix, suffix = sharedEnds(old, inLF)
	}
	inLF = inLF[prefix : len(inLF)-suffix]
	inCRLF := strings.ReplaceAll(withLF(inLF), "\n", "\r\n")
	ends := lineEnds{text: text, next: -1}

	var out strings.Builder
	copied := 0 // in text
	shared := 0 // what lies between there and the start of seen
	for range count {
		before, after, _ := strings.Cut(seen, old)
		start := advance(text, copied, shared+len(before)+prefix)
		out.WriteString(text[copied:start])
		if ends.isCRLF(start) {
			out.WriteString(inCRLF)
		} else {
			out.WriteString(inLF)
		}
		copied = advance(text, start, len(old)-prefix-suffix)
		shared = suffix
		seen = after
		if out.Len() > maxSize {
			break
		}
	}
	if out.Len()+len(text)-copied > maxSize {
		return "", 0, tooLarge(maxSize)
	}
	out.WriteString(text[copied:])
	return out.String(), count, nil
}

// sharedEnds returns how many bytes two texts have in common at their start, and after that at their end.
func sharedEnds(a, b string) (prefix, suffix int) {
	shortest := min(len(a), len(b))
	for prefix < shortest && a[prefix] == b[prefix] {
		prefix++
	}
	for prefix+suffix < shortest && a[len(a)-1-suffix] == b[len(b)-1-suffix] {
		suffix++
	}
	return prefix, suffix
}

func withLF(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

func tooLarge(maxSize int) error {
	return problem("The file would grow past %d MiB. Edit it with code.", maxSize>>20)
}

func (e Edit) count(seen, old string) (int, error) {
	if old == "" {
		return 0, problem("old_text is empty.")
	}
	first := strings.Index(seen, old)
	if first < 0 {
		return 0, problem(
			"old_text is not in the file. Read it again, and copy the text exactly, " +
				"with its spaces and without line numbers.")
	}
	count := strings.Count(seen, old)
	// Count leaves out occurrences that overlap, as among repeated rows.
	if !e.All && strings.Contains(seen[first+1:], old) {
		return 0, problem(
			"old_text is in the file at least %d times. Add the lines around it, or set replace_all.", max(count, 2))
	}
	return count, nil
}

// advance returns the offset that is n bytes after from, where a CRLF counts as one.
func advance(text string, from, n int) int {
	for range n {
		if strings.HasPrefix(text[from:], "\r\n") {
			from++
		}
		from++
	}
	return from
}

// lineEnds finds how the line at an offset ends, for offsets that only grow.
type lineEnds struct {
	text string
	next int // the offset of the LF that was last found
	crlf bool
}

// isCRLF gives a last line with no end that of the line before it.
func (l *lineEnds) isCRLF(offset int) bool {
	if offset <= l.next {
		return l.crlf
	}
	var lf int
	if i := strings.IndexByte(l.text[offset:], '\n'); i >= 0 {
		lf = offset + i
		l.next = lf
	} else {
		lf = strings.LastIndexByte(l.text, '\n')
		l.next = len(l.text)
	}
	l.crlf = lf > 0 && l.text[lf-1] == '\r'
	return l.crlf
}
