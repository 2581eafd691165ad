package python

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sandbind/sandbind/internal/guest/wire"
)

// output turns what a cell has printed into text.
type output struct {
	stream io.Writer // or nil
	text   strings.Builder
	// next is the offset of what is expected next. held is the start of a character, from just before that.
	next int64
	held []byte
}

func (o *output) add(offset int64, data []byte) error {
	var text string
	if offset > o.next {
		// The characters that are cut count as dropped.
		for len(data) > 0 && !utf8.RuneStart(data[0]) {
			data = data[1:]
			offset++
		}
		text = o.drop(offset)
	}
	o.next = offset + int64(len(data))
	data = slices.Concat(o.held, data)
	whole := len(data)
	for start := whole - 1; start >= max(0, len(data)-utf8.UTFMax); start-- {
		if utf8.RuneStart(data[start]) && !utf8.FullRune(data[start:]) {
			whole = start
		}
	}
	o.held = data[whole:]
	return o.write(text + string([]rune(string(data[:whole]))))
}

// drop returns the line that marks a cut up to an offset.
func (o *output) drop(offset int64) string {
	dropped := offset - o.next + int64(len(o.held))
	o.held = nil
	return fmt.Sprintf("\n[%d bytes dropped]\n", dropped)
}

// finish takes the size of all that was printed.
func (o *output) finish(size int64) error {
	if size > o.next {
		return o.write(o.drop(size))
	}
	return o.write(string([]rune(string(o.held))))
}

func (o *output) write(text string) error {
	// A forged cell could otherwise make a line of each byte.
	if text == "" || o.text.Len() > 4*mostOutput {
		return nil
	}
	o.text.WriteString(text)
	if o.stream == nil {
		return nil
	}
	_, err := io.WriteString(o.stream, text)
	return err
}

// resultOf passes over the parts that make no sense, since a cell can write them itself.
func resultOf(said wire.CellResult) Result {
	r := Result{
		End:             End(said.End),
		Detail:          said.Detail,
		OutputSize:      said.OutputSize,
		OutputFileSize:  said.OutputFileSize,
		OutputFile:      said.OutputFile,
		LateOutput:      said.LateOutput,
		DisplaysDropped: said.DisplaysDropped,
		VariablesLost:   said.VariablesLost,
	}
	var report struct {
		Value     string
		Exception *Exception
		Unsaved   map[string]string
		Edited    []string
	}
	_ = json.Unmarshal(said.Report, &report)
	r.Value = report.Value
	r.Exception = report.Exception
	if len(report.Unsaved) > 0 {
		r.Unsaved = report.Unsaved
	}
	if len(report.Edited) > 0 {
		r.Edited = report.Edited
	}
	switch {
	case r.End == Finished && r.Exception != nil:
		r.End = Raised
	case !slices.Contains([]End{Finished, TimedOut, Cancelled, Crashed}, r.End):
		r.End = Lost
	}
	for _, encoded := range said.Displays[:min(len(said.Displays), wire.MaxDisplays)] {
		var display Display
		if json.Unmarshal(encoded, &display) == nil {
			r.Displays = append(r.Displays, display)
		}
	}
	if json.Unmarshal(said.Restart, &r.Restart) != nil {
		r.Restart = nil
	}
	return r
}
