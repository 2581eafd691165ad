package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"golang.org/x/term"
)

// printable escapes whatever a terminal would obey, or would not show.
func printable(s string) string {
	return escapeHidden(s, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

// printableLines is printable for a message, whose further lines are indented.
func printableLines(s string) string {
	lines := strings.Split(strings.TrimSpace(s), "\n")
	for i, line := range lines {
		lines[i] = printable(strings.TrimSpace(line))
	}
	return strings.Join(lines, "\n  ")
}

func escapeHidden(s string, escape func(rune) string) string {
	var out strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(escape(r))
		}
	}
	return out.String()
}

// printJSON writes one line, and escapes the control characters that encoding/json lets through.
func printJSON(w io.Writer, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(w, escapeHidden(string(data), escapeForJSON))
	return err
}

func escapeForJSON(r rune) string {
	var escaped strings.Builder
	for _, unit := range utf16.Encode([]rune{r}) {
		fmt.Fprintf(&escaped, `\u%04x`, unit)
	}
	return escaped.String()
}

// warnf prints a line on stderr, after the program's name. The caller makes the arguments printable.
func (a *app) warnf(format string, args ...any) {
	a.printOverProgress("sandbind: " + fmt.Sprintf(format, args...) + "\n")
}

// report prints one result, as JSON or as a sentence.
func (a *app) report(asJSON bool, value any, format string, args ...any) error {
	if asJSON {
		return printJSON(a.stdout, value)
	}
	_, err := fmt.Fprintln(a.stdout, printable(fmt.Sprintf(format, args...)))
	return err
}

// table prints rows as aligned text, or their values as JSON lines.
type table struct {
	out    io.Writer
	text   *tabwriter.Writer
	asJSON bool
	err    error
}

func (a *app) newTable(asJSON bool, header ...any) *table {
	t := &table{out: a.stdout, text: tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0), asJSON: asJSON}
	if !asJSON && len(header) > 0 {
		t.row(nil, header...)
	}
	return t
}

// row prints value if the table is JSON, and otherwise the cells.
func (t *table) row(value any, cells ...any) {
	if t.err != nil {
		return
	}
	if t.asJSON {
		t.err = printJSON(t.out, value)
		return
	}
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cmp.Or(printable(fmt.Sprint(cell)), "-")
	}
	_, t.err = fmt.Fprintln(t.text, strings.Join(texts, "\t"))
}

func (t *table) flush() error {
	if t.err != nil || t.asJSON {
		return t.err
	}
	return t.text.Flush()
}

// relative says how far off a time is, such as "in 14m" or "3d ago".
func relative(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	d := time.Until(t)
	var size string
	switch abs := d.Abs(); {
	case abs < time.Second:
		return "now"
	case abs < 2*time.Minute:
		size = fmt.Sprintf("%.0fs", abs.Seconds())
	case abs < 2*time.Hour:
		size = fmt.Sprintf("%.0fm", abs.Minutes())
	case abs < 48*time.Hour:
		size = fmt.Sprintf("%.0fh", abs.Hours())
	default:
		size = fmt.Sprintf("%.0fd", abs.Hours()/24)
	}
	if d > 0 {
		return "in " + size
	}
	return size + " ago"
}

// shorten returns text as one line of up to so many characters.
func shorten(text string, limit int) string {
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) <= limit {
		return string(runes)
	}
	return string(runes[:limit-1]) + "…"
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
