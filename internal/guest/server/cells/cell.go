//go:build linux

package cells

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/outlog"
	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	maxDisplayBytes = 16 << 20
	maxOutputFile   = 128 << 20
	maxRecord       = 24 << 20

	recordFile = "cell.json"
	outputFile = "output.txt"
)

// Cell is one cell, with a folder for its record and its output.
type Cell struct {
	name        string
	folder      string
	submittedAt time.Time
	// summary is the start of its code.
	summary string
	// half is how much of each end of the output is sent.
	half int64
	log  *outlog.Log

	// Cancel interrupts it, if it has yet to end.
	Cancel    func()
	cancelled chan struct{}
	done      chan struct{}

	mu sync.Mutex
	// result is nil once it is on disk.
	result       *wire.CellResult
	file         *os.File
	displayBytes int
	// extraBytes counts what is stored besides the log.
	extraBytes int64
	err        error
}

// record is what is kept on disk.
type record struct {
	Half int64 `json:"half"`
	// Result is nil until the cell has ended.
	Result *wire.CellResult `json:"result,omitempty"`
}

func makeCell(parent, name string, half int64) *Cell {
	c := &Cell{
		name:      name,
		folder:    path.Join(parent, name),
		half:      half,
		cancelled: make(chan struct{}),
		done:      make(chan struct{}),
	}
	c.Cancel = sync.OnceFunc(func() { close(c.cancelled) })
	c.log = outlog.Open(c.folder, half)
	return c
}

func newCell(parent, name string, maxOutput int) *Cell {
	c := makeCell(parent, name, max(1, int64(maxOutput/2)))
	c.submittedAt = time.Now()
	c.result = &wire.CellResult{}
	disk.Keep(path.Join(c.folder, recordFile), record{Half: c.half})
	return c
}

// loadCell returns a cell of an earlier guest's. Its record is read only if it is asked for.
func loadCell(parent, name string) *Cell {
	c := makeCell(parent, name, 0)
	for _, file := range []string{outputFile, recordFile} {
		if info, err := os.Lstat(path.Join(c.folder, file)); err == nil {
			c.submittedAt = info.ModTime()
			c.extraBytes += info.Size()
		}
	}
	close(c.done)
	return c
}

func (c *Cell) isDone() bool { return isClosed(c.done) }

func (c *Cell) remove() {
	_ = os.RemoveAll(c.folder) // What is left is cleared by a later guest.
}

func (c *Cell) storedBytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.result != nil {
		// It is in memory, which is scarcer.
		return c.log.Stored() + c.extraBytes + 8*int64(c.displayBytes)
	}
	return c.log.Stored() + c.extraBytes
}

func (c *Cell) setLateOutput(late []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.result.LateOutput = string(late)
}

func (c *Cell) addOutput(data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.result
	if r.OutputSize == 0 && c.file == nil {
		c.file, _ = disk.Create(path.Join(c.folder, outputFile)) // On a full disk there is no such file.
	}
	if c.file != nil && r.OutputFileSize == r.OutputSize && r.OutputSize < maxOutputFile {
		n, _ := c.file.Write(data) // The result tells how much it has.
		r.OutputFileSize += int64(n)
	}
	r.OutputSize += int64(len(data))
	c.log.Append(data)
}

func (c *Cell) addDisplay(display json.RawMessage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.result
	if len(r.Displays) == wire.MaxDisplays || c.displayBytes+len(display) > maxDisplayBytes {
		r.DisplaysDropped++
		return
	}
	c.displayBytes += len(display)
	r.Displays = append(r.Displays, display)
}

// finish takes the fields that tell how the cell ended.
func (c *Cell) finish(end wire.CellResult) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(c.done)
	c.log.Close()
	proc.CloseAll(c.file)
	r := c.result
	r.End = end.End
	r.Detail = end.Detail
	r.VariablesLost = end.VariablesLost
	r.Report = end.Report
	if r.OutputFileSize > 0 {
		r.OutputFile = path.Join(c.folder, outputFile)
	}
	c.extraBytes = r.OutputFileSize + int64(c.displayBytes)
	if disk.Keep(path.Join(c.folder, recordFile), record{Half: c.half, Result: r}) {
		time.AfterFunc(time.Second, c.forgetResult) // By then its followers have it.
	}
}

func (c *Cell) forgetResult() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.result = nil
}

// fail ends a cell that could not begin.
func (c *Cell) fail(err error) {
	c.err = err
	close(c.done)
}

// follow sends the first half of the limit as it comes, and the last half at the end.
func (c *Cell) follow(ctx context.Context, sink outlog.Sink) (wire.CellResult, error) {
	var sent int64
	for !c.isDone() {
		size, grown := c.log.Watch()
		if err := c.log.Send(sent, min(size, c.half), sink); err != nil {
			return wire.CellResult{}, err
		}
		sent = min(size, c.half)
		select {
		case <-grown:
		case <-c.done:
		case <-ctx.Done():
			return wire.CellResult{}, ctx.Err()
		}
	}
	if c.err != nil {
		return wire.CellResult{}, c.err
	}
	ended := c.record()
	size := c.log.Size()
	headErr := c.log.Send(sent, min(size, ended.Half), sink)
	tailErr := c.log.Send(max(ended.Half, size-ended.Half), size, sink)
	return *ended.Result, cmp.Or(headErr, tailErr)
}

// record returns that of a cell which is done. One that an earlier guest left without a result is lost.
func (c *Cell) record() (r record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.result != nil {
		return record{Half: c.half, Result: c.result}
	}
	if disk.ReadJSON(path.Join(c.folder, recordFile), maxRecord, &r) != nil || r.Result == nil {
		r.Result = new(Lost())
		r.Result.OutputSize = c.log.Size()
	}
	return r
}

// Lost returns the result of a cell that ended unseen.
func Lost() wire.CellResult { return wire.CellResult{End: wire.CellLost, VariablesLost: true} }
