package python_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/python"
	"github.com/sandbind/sandbind/workspace"
)

// firstCell gives each run the same chances, and drops warnings, which name the cell's file.
const firstCell = `import random as _r, warnings as _w, numpy as _n, pandas as _p
_r.seed(0); _n.random.seed(0); _w.simplefilter('ignore'); _p.set_option('display.max_columns', 20)
del _r, _w, _n, _p`

// inKernel reads cells as JSON, runs them in ipykernel with no pretty-printing, and prints a summary of each.
const inKernel = `import json, sys
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(extra_arguments=['--PlainTextFormatter.pprint=False'])
results = []
for code in json.load(sys.stdin):
    seen = dict(Text='', Value='', Error='', Images=0)
    def take(message):
        kind, content = message['msg_type'], message['content']
        data = content.get('data', {})
        seen['Text'] += content['text'] if kind == 'stream' else ''
        seen['Value'] += data['text/plain'] if kind == 'execute_result' else ''
        seen['Error'] += content['ename'] if kind == 'error' else ''
        seen['Images'] += 'image/png' in data
    client.execute_interactive(code, output_hook=take, allow_stdin=False, timeout=300)
    results.append(seen)
manager.shutdown_kernel(now=True)
print(json.dumps(results))`

type summary struct {
	Text, Value, Error string
	Images             int
}

// accidental matches addresses, times, and the numbers of cells.
var accidental = regexp.MustCompile(`0x[0-9a-fA-F]+|.* per loop .*|CPU times.*|Wall time.*|<cell \d+>|\s+`)

func (s summary) String() string {
	return accidental.ReplaceAllString(fmt.Sprintf("%s→%s %s %d", s.Text, s.Value, s.Error, s.Images), "")
}

// summarize also returns a digest of the displays, pixel for pixel.
func summarize(r python.Result) (s summary, displays string) {
	s = summary{Text: r.Output, Value: r.Value}
	if r.Exception != nil {
		s.Error = r.Exception.Name
	}
	for _, d := range r.Displays {
		displays += fmt.Sprintf(" %.4x", sha256.Sum256(append(d.PNG, accidental.ReplaceAllString(d.Text, "")...)))
		if len(d.PNG) > 0 {
			s.Images++
		}
	}
	return s, displays
}

func readCells(t *testing.T, file string) []string {
	var notebook struct {
		Cells []struct {
			Type   string   `json:"cell_type"`
			Source []string `json:"source"`
		}
	}
	OK(t, json.Unmarshal(Must(os.ReadFile(file))(t), &notebook))
	cells := []string{firstCell}
	for _, cell := range notebook.Cells {
		if cell.Type == "code" {
			cells = append(cells, strings.Join(cell.Source, ""))
		}
	}
	return cells
}

func TestRealNotebooks(t *testing.T) {
	files := Must(filepath.Glob(os.Getenv("SANDBIND_TEST_NOTEBOOKS")))(t)
	if len(files) == 0 {
		t.Skip("SANDBIND_TEST_NOTEBOOKS is no pattern that matches notebooks")
	}
	var mu sync.Mutex
	counts := map[string]int{}
	t.Cleanup(func() { t.Log(len(files), " notebooks: ", counts) })
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			t.Parallel()
			compareNotebook(t, file, func(what string) {
				mu.Lock()
				defer mu.Unlock()
				counts[what]++
			})
		})
	}
}

// compareNotebook runs it twice straight through, once with a sleep before every other cell, and once in ipykernel.
func compareNotebook(t *testing.T, file string, count func(what string)) {
	p := testproviders.New(t, "local")
	start := func() *session {
		s := newSession(t, p, systemPython)
		Must(workspace.Push(t.Context(), s.lease, filepath.Dir(file), ".", nil))(t)
		return s
	}
	cells := readCells(t, file)
	var printed, failure strings.Builder
	Must(start().lease.Exec(t.Context(), providers.Command{
		Args:   []string{systemPython, "-c", inKernel},
		Env:    map[string]string{"MPLBACKEND": "module://matplotlib_inline.backend_inline"},
		Stdin:  strings.NewReader(string(Must(json.Marshal(cells))(t))),
		Stdout: &printed,
		Stderr: &failure,
	}))(t)
	var kernel []summary
	if err := json.Unmarshal([]byte(printed.String()), &kernel); err != nil {
		t.Fatal("ipykernel: ", failure.String())
	}

	straight, again, sleeping := start(), start(), start()
	var named []string
	for i, cell := range cells {
		if i%2 == 0 && i > 0 {
			sleeping.sleep()
			count("sleeps")
		}
		r := sleeping.run(cell)
		if r.Restart != nil && (len(r.Restart.Missing) > 0 || r.Restart.Stale) {
			named = append(named, fmt.Sprint(r.Restart.Missing))
		}
		want, displays := summarize(straight.run(cell))
		whole := want.String() + displays
		if i == 0 {
			again.run(cell)
			continue
		}
		count("cells")
		if want.Error != "" {
			count("cells that raise")
		}
		if second, displays := summarize(again.run(cell)); second.String()+displays != whole {
			count("cells that differ between two straight runs")
			continue
		}
		if kernel[i].String() != want.String() {
			count("cells that differ from ipykernel")
			t.Logf("%s\nipykernel gave %.300q,\nand we %.300q", cell, kernel[i], want)
		}
		switch got, displays := summarize(r); {
		case got.String()+displays == whole:
		case len(named) > 0:
			count("cells that differ after a notice")
			t.Logf("%s\ngave %.300q after %v", cell, got, named)
		default:
			count("cells that differ silently")
			t.Errorf("%s\ngave %.300q, want %.300q", cell, got.String()+displays, whole)
		}
	}
}
