package python

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/internal/folders"
	"github.com/sandbind/sandbind/toolkit/internal/untrusted"
	"github.com/sandbind/sandbind/toolkit/process"
)

var (
	//go:embed ask.sh
	askSource string
	askScript = shell.Script(askSource)

	errAbsent = errors.New("the interpreter is not running")
	errSilent = errors.New("the interpreter does not answer")
)

// request is for the server. A server may be of an earlier release, so fields can only be added.
type request struct {
	Verb      string  `json:"verb"`
	Name      string  `json:"name"`
	Code      string  `json:"code"`
	Timeout   float64 `json:"timeout"`
	MaxOutput int     `json:"max_output"`
	MaxSaved  int64   `json:"max_saved"`
	// Offset is how much of the cell's log has been read.
	Offset int `json:"offset"`
}

// event is one line of a cell's log.
type event struct {
	Output     string
	LateOutput string `json:"late_output"`
	Dropped    int64
	Display    *Display
	Result     *struct {
		End             End
		Detail, Value   string
		Exception       *Exception
		Restart         *Restart
		OutputSize      int64 `json:"output_size"`
		FileSize        int64 `json:"file_size"`
		DisplaysDropped int   `json:"displays_dropped"`
		VariablesLost   bool  `json:"variables_lost"`
	}
}

// visit follows one cell's log, over as many commands as that takes.
type visit struct {
	sandbox providers.Sandbox
	request request
	stream  io.Writer
	output  strings.Builder
	result  Result
}

const (
	// The server ends a command after 20 s, so one that lasts longestCommand has not been heard.
	longestCommand = 45 * time.Second
	// allowance is how long a cell may take beyond its timeout, to load variables and to stop.
	allowance = 5 * time.Minute
	// A request up to longestArgument travels with its command, which saves hosted providers a call.
	longestArgument = 12 << 10
	longestLog      = 160 << 20
	// maxEventValues leaves room for the names of more variables than a notebook has.
	maxEventValues = 100_000
)

func (v *visit) run(ctx context.Context, program string) error {
	began := time.Now()
	tries := 1
	starts := 0
	for v.result.End == "" {
		err := v.ask(ctx, tries)
		if err == nil && v.result.End == "" && (time.Since(began)-allowance).Seconds() > v.request.Timeout {
			err = errSilent
		}
		switch {
		case errors.Is(err, errSilent) && starts < 3:
			starts++
			_, err = process.Stop(ctx, v.sandbox, processName, 0)
		case errors.Is(err, errAbsent) && starts < 60:
			err = start(ctx, v.sandbox, program, tries > 1)
			starts, tries = starts+1, 50
		case err == nil:
			tries = 1
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ask sends the request once, and reads the log from its offset for as long as the server sends it.
func (v *visit) ask(ctx context.Context, tries int) error {
	text, _ := json.Marshal(v.request) // it has only text and numbers
	argument := string(text) + "\n"
	stdin := io.Reader(nil)
	if len(argument) > longestArgument {
		argument, stdin = "", strings.NewReader(argument)
	}
	program := shell.Run("sh", askScript, folders.Python(v.sandbox), random.Hex(8), strconv.Itoa(tries), argument)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(longestCommand, func() { cancel(errSilent) })
	defer silence.Stop()
	var line []byte
	result, err := v.sandbox.Exec(ctx, providers.Command{
		Args: program.Argv, Env: program.Env, Dir: "/", Stdin: stdin,
		Stdout: providerkit.WriterFunc(func(p []byte) (int, error) {
			for part := range bytes.Lines(p) {
				if line = append(line, part...); v.request.Offset+len(line) > longestLog {
					return 0, fmt.Errorf("the interpreter's answer is over %d bytes long", longestLog)
				}
				silence.Stop()
				if bytes.HasSuffix(line, []byte("\n")) {
					if err := v.take(line); err != nil {
						return 0, err
					}
					line = line[:0]
				}
				silence.Reset(longestCommand)
			}
			return len(p), nil
		}),
	})
	// a signal may be a cell's doing, and is worth another try
	if err == nil && result.ExitCode != 0 && result.ExitCode < 128 {
		err = fmt.Errorf("the interpreter could not be reached: its script exited with %d", result.ExitCode)
	}
	return err
}

func (v *visit) take(line []byte) error {
	var e event
	err := untrusted.Unmarshal(line, &e, maxEventValues)
	switch {
	case string(line) == "absent\n":
		return errAbsent
	case string(line) == "unwritable\n":
		return fmt.Errorf("%w: the sandbox's /var/tmp is full or read-only", providers.ErrCapacity)
	case err != nil:
		return fmt.Errorf("the interpreter answered %.80q", line)
	}
	v.request.Offset += len(line)
	if e.Dropped > 0 {
		e.Output = fmt.Sprintf("\n[%d bytes dropped]\n", e.Dropped)
	}
	v.output.WriteString(e.Output)
	v.result.LateOutput += e.LateOutput
	if e.Display != nil && len(v.result.Displays) < 32 {
		v.result.Displays = append(v.result.Displays, *e.Display)
	}
	if r, to := e.Result, &v.result; r != nil {
		to.End = r.End
		if !slices.Contains([]End{Finished, Raised, TimedOut, Cancelled, Crashed}, r.End) {
			to.End = Lost
		}
		to.Detail = r.Detail
		to.Value = r.Value
		to.Exception = r.Exception
		to.Restart = r.Restart
		to.VariablesLost = r.VariablesLost
		to.Output = v.output.String()
		to.OutputSize = r.OutputSize
		to.OutputFileSize = r.FileSize
		to.DisplaysDropped = r.DisplaysDropped
		if r.FileSize > 0 {
			to.OutputFile = path.Join(folders.Python(v.sandbox), "cells", v.request.Name+".txt")
		}
	}
	if v.stream == nil || e.Output == "" {
		return nil
	}
	_, err = io.WriteString(v.stream, e.Output)
	return err
}

// partial is the result, or else what has arrived of it.
func (v *visit) partial() Result {
	v.result.Output = v.output.String()
	return v.result
}
