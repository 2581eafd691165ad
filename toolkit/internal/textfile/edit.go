package textfile

import "strings"

// Edit replaces a piece of text. Any line end in Old matches any in the file.
type Edit struct {
	Old, New string
	// All replaces every occurrence. Otherwise there must be just one.
	All bool
}

// Apply returns the edited text, of at most maxSize bytes, and how many replacements were made. New lines end as the
// line that they are put in does. It takes time in proportion to the text.
func (e Edit) Apply(text string, maxSize int) (edited string, count int, err error) {
	seen := withLF(text)
	old := withLF(e.Old)
	count, err = e.count(seen, old)
	if err != nil {
		return "", 0, err
	}

	replacement := strings.ReplaceAll(e.New, "\r\n", "\n")
	replacements := map[string]string{"": e.New} // by the line end, of which the file may have none
	for _, end := range []string{"\n", "\r\n", "\r"} {
		replacements[end] = strings.ReplaceAll(replacement, "\n", end)
	}
	ends := lineEnds{text: text, next: -1}

	var out strings.Builder
	copied := 0 // in text; seen is cut to the same place
	for range count {
		before, after, _ := strings.Cut(seen, old)
		start := advance(text, copied, len(before))
		out.WriteString(text[copied:start])
		out.WriteString(replacements[ends.at(start)])
		copied = advance(text, start, len(old))
		seen = after
		if out.Len() > maxSize {
			break
		}
	}
	if out.Len()+len(text)-copied > maxSize {
		return "", 0, problem("The file would grow past %d MiB. Edit it with code.", maxSize>>20)
	}
	out.WriteString(text[copied:])
	return out.String(), count, nil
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
	next int // the offset of the end that was last found
	end  string
}

// at gives a last line with no end that of the line before it. It returns "" if the text has none.
func (l *lineEnds) at(offset int) string {
	if offset <= l.next {
		return l.end
	}
	if i := strings.IndexAny(l.text[offset:], "\r\n"); i >= 0 {
		l.next = offset + i
		l.end = l.text[l.next:advance(l.text, l.next, 1)]
		return l.end
	}
	l.next = len(l.text)
	earlier := l.text[:strings.LastIndexAny(l.text, "\r\n")+1]
	if strings.HasSuffix(earlier, "\r\n") {
		l.end = "\r\n"
	} else {
		l.end = earlier[max(0, len(earlier)-1):]
	}
	return l.end
}
