package storecopy

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/settings"
)

// An export is JSON Lines: a header, the settings, the records, and an end that counts the lines between.
// Each line has the checksum of its value, so that damage can be traced to it.
const exportVersion = 1

type line struct {
	Type  string          `json:"type"` // header, setting, record or end
	Value json.RawMessage `json:"value"`
	CRC32 uint32          `json:"crc32"`
}

type header struct {
	Version int `json:"sandbind_export"`
}

type setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type end struct {
	Lines int `json:"lines"`
}

// Export writes all of a store to w, and checks that it did not change meanwhile. After an error, what was
// written has no end, and [Import] refuses it.
func Export(ctx context.Context, w io.Writer, src binding.Store) (Report, error) {
	report, err := export(bufio.NewWriter(w), storeSource(ctx, src))
	if err != nil {
		return Report{}, fmt.Errorf("export: %w", err)
	}
	return report, nil
}

func export(w *bufio.Writer, src source) (Report, error) {
	// The writer keeps its first error, and returns it from every later call.
	write := func(kind string, value []byte) error {
		_, err := fmt.Fprintf(w, `{"type":%q,"value":%s,"crc32":%d}`+"\n", kind, value, crc32.ChecksumIEEE(value))
		return err
	}
	writeJSON := func(kind string, value any) {
		data, _ := json.Marshal(value) // cannot fail for these types
		_ = write(kind, data)
	}
	first, err := src.survey(nil)
	if err != nil {
		return Report{}, err
	}
	if first.copying {
		return Report{}, errUnfinished
	}
	writeJSON("header", header{exportVersion})
	for name, value := range first.settings {
		writeJSON("setting", setting{name, value})
	}
	written, err := src.survey(func(_ binding.Binding, data []byte) error { return write("record", data) })
	if err != nil {
		return Report{}, err
	}
	if !written.equal(first) {
		return Report{}, ErrSourceInUse
	}
	writeJSON("end", end{len(first.settings) + len(first.records)})
	return first.report(), w.Flush()
}

// Import is [Copy] from an export. It checks the whole file before it writes anything, and an error names the
// damaged line. A byte-order mark, CRLF line ends and blank lines make no difference.
func Import(ctx context.Context, dst binding.Store, r io.ReadSeeker, opts *Options) (Report, error) {
	found := map[string]string{}
	if err := readExport(r, found, func(binding.Binding) error { return ctx.Err() }); err != nil {
		return Report{}, fmt.Errorf("import: %w", err)
	}
	src := source{
		settings: func() (map[string]string, error) { return found, nil },
		records:  exportedRecords(r),
	}
	report, err := transfer(ctx, dst, src, nil, *cmp.Or(opts, &Options{}))
	if err != nil {
		return Report{}, fmt.Errorf("import: %w", err)
	}
	return report, nil
}

// exportedRecords yields the records of an export, from its start each time.
func exportedRecords(r io.ReadSeeker) iter.Seq2[binding.Binding, error] {
	return func(yield func(binding.Binding, error) bool) {
		stopped := errors.New("stopped")
		err := readExport(r, map[string]string{}, func(b binding.Binding) error {
			if !yield(b, nil) {
				return stopped
			}
			return nil
		})
		if err != nil && !errors.Is(err, stopped) {
			yield(binding.Binding{}, err)
		}
	}
}

// Verify checks an export as [Import] does, with no store.
func Verify(r io.ReadSeeker) error {
	return readExport(r, map[string]string{}, func(binding.Binding) error { return nil })
}

type exportReader struct {
	settings       map[string]string
	visit          func(binding.Binding) error
	keys           map[digest]bool
	started, ended bool
}

func readExport(file io.ReadSeeker, found map[string]string, visit func(binding.Binding) error) error {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	lines := bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, 2*binding.MaxEncodedSize)
	r := exportReader{settings: found, visit: visit, keys: map[digest]bool{}}
	number := 1
	for ; lines.Scan(); number++ {
		if text := bytes.TrimSpace(lines.Bytes()); len(text) > 0 {
			if err := r.take(text); err != nil {
				return fmt.Errorf("line %d: %w", number, err)
			}
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("line %d: %w", number, err)
	}
	if !r.ended {
		return fmt.Errorf("line %d: the file stops short of the export's end", number)
	}
	return nil
}

func (r *exportReader) take(text []byte) error {
	var l line
	err := json.Unmarshal(text, &l)
	isFirst := !r.started
	isHeader := l.Type == "header"
	switch {
	case !utf8.Valid(text):
		return errors.New("it is not UTF-8: the file is no export, or was saved in another encoding")
	case err != nil:
		return fmt.Errorf("it is not a line of a sandbind export, which is JSON in UTF-8: %w", err)
	case l.Value == nil:
		return errors.New("it is not a line of a sandbind export")
	case crc32.ChecksumIEEE(l.Value) != l.CRC32:
		return errors.New("it does not match its checksum")
	case r.ended || isFirst != isHeader:
		return fmt.Errorf("a line of type %.20q is out of place", l.Type)
	}
	r.started = true
	switch l.Type {
	case "header":
		var h header
		if err := json.Unmarshal(l.Value, &h); err != nil || h.Version != exportVersion {
			return fmt.Errorf("the export has version %d, and this release reads %d", h.Version, exportVersion)
		}
		return nil
	case "setting":
		var s setting
		err := json.Unmarshal(l.Value, &s)
		r.settings[s.Name] = s.Value
		if s.Name == settings.CopyName {
			return errUnfinished
		}
		return cmp.Or(err, binding.ValidateSetting(s.Name, s.Value))
	case "record":
		return r.takeRecord(l.Value)
	case "end":
		var e end
		r.ended = true
		count := len(r.settings) + len(r.keys)
		if err := json.Unmarshal(l.Value, &e); err != nil || e.Lines != count {
			return fmt.Errorf("the export should have %d settings and records, and has %d", e.Lines, count)
		}
		return nil
	}
	return fmt.Errorf("the type %.20q is unknown", l.Type)
}

func (r *exportReader) takeRecord(data []byte) error {
	var named struct {
		binding.Key
		Revision binding.Revision
	}
	_ = json.Unmarshal(data, &named) // Decode says what is wrong
	b, err := binding.Decode(named.Key, named.Revision, data)
	if err != nil {
		return err
	}
	if r.keys[keyDigest(b.Key)] {
		return fmt.Errorf("session %v is there twice", b.Key)
	}
	r.keys[keyDigest(b.Key)] = true
	return r.visit(b)
}
