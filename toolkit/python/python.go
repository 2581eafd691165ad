// Package python runs cells in a Python that lasts between turns, as in a notebook.
//
// The interpreter is a process in the sandbox, so any replica can use it. Its variables are saved in the
// workspace's .sandbind folder, and come back after a crash, a sleep, a restore, a rewind or a move.
//
// The sandbox needs Python 3.9 or later, with no package, and what package process needs. A cell's code can forge its
// own result, so trust one no more than output: in particular, show HTML and SVG only from another origin.
package python

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"time"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/pysave"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
)

// Cell is code to run. Only Code is needed.
type Cell struct {
	// Code may be up to 1 MiB long. It can use await at the top level, display(value), and lines such as
	// "!pip install x".
	Code string
	// ID, if set, makes the cell run once: with the same ID and Code, [Run] returns the first result, or waits for
	// it. A sandbox remembers its latest 128 cells.
	ID string
	// Output, if set, gets [Result.Output] as it is printed. Past half of MaxOutput, the rest comes at the end.
	Output io.Writer
	// Timeout is kept in the sandbox, so it holds with no replica there. It counts the wait for an earlier
	// cell, and not the loading of variables. The default is 5 minutes.
	Timeout time.Duration
	// MaxOutput is how many bytes are kept, half from the start and half from the end: 1 KiB to 8 MiB, and by
	// default 1 MiB.
	MaxOutput int
	// MaxSaved bounds the saved variables, in bytes. The default is 1 GiB.
	MaxSaved int64
	// Program is the Python to start, if none is running. The default is "python3".
	Program string
}

// End is how a cell ended. Later releases may add more.
type End string

// The ends. After the last four, see [Result.VariablesLost].
const (
	Finished  End = "finished"
	Raised    End = "raised"
	TimedOut  End = "timed out"
	Cancelled End = "cancelled"
	Crashed   End = "crashed" // Python itself ended, as by os._exit, a fault in C or lack of memory
	Lost      End = "lost"    // it ended unseen, as when the sandbox was suspended, and may have run in part
)

// Result is what a cell did. Its text is UTF-8, in which U+FFFD stands for bytes that were not, and "[secret NAME]" for
// the value of a lease's variable.
type Result struct {
	End End
	// Detail says more of an end that has no exception, such as the signal of a crash.
	Detail string
	// Output has stdout and stderr in order, children's too. A line such as "[1024 bytes dropped]" marks a cut.
	Output string
	// OutputSize counts all that was printed. OutputFile, unless it is empty, is a file that commands can read, with
	// the first OutputFileSize bytes of that: all, up to 128 MiB. It is cleared when later cells need the room.
	OutputSize, OutputFileSize int64
	OutputFile                 string
	// LateOutput is the last 16 KiB that threads and children printed between the previous cell and this.
	LateOutput string
	// Value is the repr of the last expression, unless that was None.
	Value string
	// Displays has what was passed to display(), the figures, and the last expression if it has a rich form.
	// DisplaysDropped counts those past the limits of 32 and 16 MiB.
	Displays        []Display
	DisplaysDropped int
	Exception       *Exception
	// VariablesLost means that Python has ended, with what this cell did to the variables. The next cell
	// starts it again.
	VariablesLost bool
	// Restart is set on the first result after Python has started again, if it had any variables.
	Restart *Restart
	// Unsaved has the reason for each variable that has just turned out not to be savable. The cells still have it.
	// The name "*" stands for all.
	Unsaved map[string]string
	// Edited names the imported modules whose files have changed since the last cell. Python still has the old ones.
	Edited []string
}

// Display is one value in each form that it has. Text is always set.
type Display struct {
	Text     string `json:"text"`
	HTML     string `json:"html,omitempty"`
	Markdown string `json:"markdown,omitempty"`
	LaTeX    string `json:"latex,omitempty"`
	SVG      string `json:"svg,omitempty"`
	PNG      []byte `json:"png,omitempty"`
	JPEG     []byte `json:"jpeg,omitempty"`
}

// Exception is what a cell raised.
type Exception struct {
	Name, Message string
	// Traceback is as Python prints it, with the cells' lines.
	Traceback string
}

// Restart tells what became of the variables when Python started again.
type Restart struct {
	Restored []string
	// Missing has the reason for each variable or setting that did not come back. The name "*" stands for all.
	Missing map[string]string
	// Stale means that the last save did not finish, so those restored may be as they were after an earlier cell.
	Stale bool
	// Notes are sentences on what else is not as it was.
	Notes []string
}

const (
	maxCode    = 1 << 20
	mostOutput = 8 << 20
	// longestTimeout keeps sums of durations from overflowing.
	longestTimeout = 10 * 365 * 24 * time.Hour
)

// work is what the runtime gets of a cell.
type work struct {
	Code     string `json:"code"`
	MaxSaved int64  `json:"max_saved"`
}

func (c Cell) request() (wire.Cell, error) {
	switch {
	case len(c.Code) > maxCode:
		return wire.Cell{}, fmt.Errorf(
			"%w: the code is %d bytes long, over the limit of %d",
			providers.ErrInvalid,
			len(c.Code),
			maxCode,
		)
	case c.MaxOutput != 0 && (c.MaxOutput < 1<<10 || c.MaxOutput > mostOutput):
		return wire.Cell{}, fmt.Errorf("%w: MaxOutput must be from 1 KiB to 8 MiB", providers.ErrInvalid)
	case c.Timeout < 0 || c.MaxSaved < 0:
		return wire.Cell{}, fmt.Errorf("%w: Timeout or MaxSaved is negative", providers.ErrInvalid)
	}
	name := sha256.Sum256(fmt.Appendf(nil, "%q%s", cmp.Or(c.ID, random.Hex(16)), c.Code))
	return wire.Cell{
		Name:      hex.EncodeToString(name[:12]),
		Program:   cmp.Or(c.Program, "python3"),
		Timeout:   min(cmp.Or(c.Timeout, 5*time.Minute), longestTimeout),
		MaxOutput: cmp.Or(c.MaxOutput, 1<<20),
		Work:      wire.Encode(work{Code: c.Code, MaxSaved: cmp.Or(c.MaxSaved, 1<<30)}),
	}, nil
}

// Run runs a cell, after any that came before it, with the environment variables of a command on s. It starts Python
// if need be, and otherwise costs one command at most. Whatever the code does is a result, and no error.
//
// If ctx ends, or the lease is interrupted, the cell is interrupted too, and Python killed if that is ignored
// for 3 s. Run then returns the result beside the error. After any other error, such as the end of the lease,
// the cell goes on, and its ID finds it. A sandbox with no fit Python is [errors.ErrUnsupported].
func Run(ctx context.Context, s providers.Sandbox, cell Cell) (Result, error) {
	request, err := cell.request()
	if err != nil {
		return Result{}, fmt.Errorf("python: %w", err)
	}
	printed := &output{stream: cell.Output}
	said, err := run(ctx, s, request, printed)
	var result Result
	if err == nil || said.End != "" {
		result = resultOf(said)
		err = cmp.Or(err, printed.finish(said.OutputSize))
	}
	result.Output = printed.text.String()
	if err != nil {
		return result, fmt.Errorf("python: %w", err)
	}
	return result, nil
}

// Stop interrupts the cell that is running, whoever started it, cancels those that wait, and returns once
// they have ended.
func Stop(ctx context.Context, s providers.Sandbox) error {
	if _, err := guest.Do(ctx, s, wire.StopCell, "", guest.Options{}); err != nil {
		return fmt.Errorf("python: %w", err)
	}
	return nil
}

// Flush has the last cell's variables saved now, and returns once they are, or after a minute. A backup and a suspend
// do that by themselves. Call it before you copy the workspace in another way.
func Flush(ctx context.Context, s providers.Sandbox) error { return pysave.Await(ctx, s) }
