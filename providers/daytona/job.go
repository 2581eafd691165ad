package daytona

import (
	"cmp"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

var (
	//go:embed spool.sh
	spoolSource string
	//go:embed start.sh
	startSource string
	//go:embed tend.sh
	tendSource string

	startScript = hosted.Launcher(spoolSource, startSource)
	tendScript  = shell.Script(spoolSource, tendSource)
)

// job is the shell side of one command. The daemon has no argv, stdin, separate streams or kill, and its
// logs mangle bytes, so the streams go through a spool of files that are named for the job's tag.
type job struct{ tag shell.Tag }

// execText returns the text that makes the daemon's shell exec a program. That shell reads the text from its stdin,
// so the variables do not show in ps.
func execText(p shell.Program) string {
	exports := "export"
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		exports += " " + name + "=" + shell.Quote(p.Env[name])
	}
	return exports + "; exec " + shell.Quote(p.Argv...) + " </dev/null"
}

// withEndMark returns the text that runs a program, and then prints the tag and the program's exit code.
func (j job) withEndMark(p shell.Program) string {
	return "(" + execText(p) + ")\necho " + string(j.tag) + " $?"
}

// cutEndMark splits what withEndMark's text printed into the program's exit code and its output.
func (j job) cutEndMark(printed string) (code int, output string, _ error) {
	output, rest, _ := strings.Cut(printed, string(j.tag)+" ")
	if _, err := fmt.Sscan(rest, &code); err != nil {
		return 0, "", errNoReport
	}
	return code, output, nil
}

// start returns the text that runs the command.
func (j job) start(launch *hosted.Launch, dir string, firstInput []byte, moreInput bool) string {
	p := launch.Program(startScript, dir, strconv.FormatBool(moreInput))
	p.Env["sandbind_first_input"] = base64.StdEncoding.EncodeToString(firstInput)
	return execText(p)
}

// tend returns the text that calls a function of tend.sh.
func (j job) tend(function string, args ...string) string {
	return execText(shell.Run("sh", tendScript, append([]string{function, string(j.tag)}, args...)...))
}

// stop returns the text that ends the command's processes. If the request
// to start it may still be on its way, it leaves an empty file by which the launcher knows not to.
func (j job) stop(grace time.Duration, mayYetStart bool) string {
	steps := []string{execText(j.tag.Stop(grace, true))}
	if grace > 0 {
		steps = append(steps, j.tend("end_input"))
	}
	if mayYetStart {
		steps = append([]string{j.tend("forbid")}, steps...)
	}
	return "(" + strings.Join(steps, ")\n(") + ")"
}

// report is what a script said of a job.
type report struct {
	state  string
	inline [][]byte // the streams, if the state is inline
	spool  string   // how its files' paths start, if the state is running, exited, full, killed or cut
	pieces []piece  // likewise, in order
}

// piece is one file of a stream.
type piece struct {
	stream      int // 0 or 1
	start, size int64
	path        string
}

var errNoReport = errors.New("the sandbox's shell gave no report: was it killed, or is a standard tool missing?")

// parseReport finds the job's line among whatever else the daemon's shell printed.
func (j job) parseReport(output string) (r report, err error) {
	var fields []string
	for line := range strings.Lines(output) {
		if words := strings.Fields(line); len(words) > 1 && strings.HasSuffix(words[0], string(j.tag)) {
			r.state = words[1]
			fields = words[2:]
		}
	}
	switch r.state {
	case "nodir", "nospace", "ended", "absent", "reading":
	case "inline":
		if len(fields) == 0 {
			err = errors.New("it has no output")
		}
		for _, field := range fields {
			data, decodeErr := base64.StdEncoding.DecodeString(field)
			r.inline = append(r.inline, data)
			err = cmp.Or(err, decodeErr)
		}
	case "running", "exited", "full", "killed", "cut":
		err = r.parsePieces(j.tag, fields)
	default:
		return report{}, errNoReport
	}
	if err != nil {
		return report{}, fmt.Errorf("the command's report is damaged: %w", err)
	}
	return r, nil
}

func (r *report) parsePieces(tag shell.Tag, fields []string) error {
	spools := []string{"/dev/shm/.sandbind-" + string(tag), "/tmp/.sandbind-" + string(tag)}
	if len(fields) == 0 || !slices.Contains(spools, fields[0]) {
		return errors.New("it names no spool")
	}
	r.spool = fields[0]
	for _, field := range fields[1:] {
		p, ok := parsePiece(r.spool, field)
		if !ok {
			return fmt.Errorf("%.80q is no piece of a stream", field)
		}
		r.pieces = append(r.pieces, p)
	}
	slices.SortFunc(r.pieces, func(a, b piece) int { return cmp.Or(a.stream-b.stream, cmp.Compare(a.start, b.start)) })
	return nil
}

// parsePiece reads "SPOOL.DESCRIPTOR.START=SIZE".
func parsePiece(spool, field string) (p piece, ok bool) {
	var descriptor int
	if _, err := fmt.Sscanf(field, spool+".%d.%d=%d", &descriptor, &p.start, &p.size); err != nil {
		return piece{}, false
	}
	end := p.start + p.size // negative if it overflows
	if descriptor < 1 || descriptor > 2 || min(p.start, p.size, end) < 0 {
		return piece{}, false
	}
	p.stream = descriptor - 1
	p.path = fmt.Sprintf("%s.%d.%d", spool, descriptor, p.start)
	return p, true
}
