//go:build linux

package files

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/outlog"
	"github.com/sandbind/sandbind/internal/guest/server/textfile"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// maxRead is how far into a file a read goes.
const maxRead = 256 << 20

// Content is what a read has found.
type Content struct {
	Text string
	// IsImage means that the file, of Size bytes, has gone to the sink.
	IsImage bool
	Size    int64
}

// Read returns a text's lines, or sends an image. With an error, the text has the lines before it.
func (w Workspace) Read(r wire.ReadFile, sink outlog.Sink) (Content, error) {
	encoding, err := textfile.ParseEncoding(r.Encoding)
	if err != nil {
		return Content{}, err
	}
	abs, err := w.resolve(r.Path)
	if err != nil {
		return Content{}, err
	}
	file, info, err := disk.Open(abs)
	if err != nil {
		return Content{}, explain(r.Path, err)
	}
	defer file.Close()

	content := bufio.NewReader(io.LimitReader(file, maxRead))
	start, _ := content.Peek(512) // The next read returns the error again.
	if isImage(start) {
		return Content{IsImage: true, Size: info.Size()}, explain(r.Path, sendImage(content, sink))
	}
	text, err := numberLines(textfile.NewLines(content, info.Size(), encoding, r.Room), r, info.Size())
	return Content{Text: text}, explain(r.Path, err)
}

// isImage reports whether a file starts as a PNG, a JPEG, a GIF or a WebP does.
func isImage(start []byte) bool {
	has := func(offset int, magic string) bool {
		return len(start) >= offset && bytes.HasPrefix(start[offset:], []byte(magic))
	}
	isGIF := has(0, "GIF87a") || has(0, "GIF89a")
	isWebP := has(0, "RIFF") && has(8, "WEBPVP")
	isKnown := isGIF || isWebP || has(0, "\x89PNG\r\n\x1a\n") || has(0, "\xff\xd8\xff")
	// Text can start with "GIF89a" too.
	return isKnown && slices.ContainsFunc(start, func(b byte) bool { return b < '\t' })
}

func sendImage(content io.Reader, sink outlog.Sink) error {
	content = io.LimitReader(content, wire.MaxImage)
	chunk := make([]byte, wire.MaxChunk)
	for offset := int64(0); ; {
		n, err := content.Read(chunk)
		if err == io.EOF {
			return nil
		}
		if err := cmp.Or(err, sink(offset, chunk[:n])); err != nil {
			return err
		}
		offset += int64(n)
	}
}

// numberLines returns as many of the lines that were asked for as fit, of a file of the given size.
func numberLines(lines *textfile.Lines, r wire.ReadFile, size int64) (string, error) {
	var err error
	for err == nil && lines.Count() < r.First-1 {
		err = lines.Skip()
	}
	var shown answer
	for used := 0; err == nil && lines.Count() < r.Last; {
		var line textfile.Line
		line, err = lines.Next()
		if err != nil {
			break
		}
		if used > 0 && used+len(line.Text) > r.Room {
			shown.note("The file, of %d bytes, goes on. Read more with start_line %d.", size, line.Number)
			break
		}
		if line.Cut {
			line.Text += " [The rest of this line is left out.]"
		}
		numbered := fmt.Sprintf("%d\t%s", line.Number, line.Text)
		shown.lines = append(shown.lines, numbered)
		used += len(numbered) + 1
	}
	if r.Encoding != "" && strings.ContainsRune(shown.String(), utf8.RuneError) {
		shown.note("\uFFFD may stand for bytes that are not valid in this encoding.")
	}

	switch {
	case !errors.Is(err, io.EOF):
		return shown.String(), err
	case size > maxRead:
		shown.note("This tool reads only the first %d MiB of a file.", maxRead>>20)
	case len(shown.lines) == 0:
		shown.note("The file has %d lines.", lines.Count())
	}
	return shown.String(), nil
}
