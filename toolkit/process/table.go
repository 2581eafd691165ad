package process

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/internal/folders"
)

var (
	//go:embed table.sh
	tableSource string
	//go:embed supervise.sh
	superviseSource string
	//go:embed tend.sh
	tendSource string

	superviseScript = shell.Script(shell.Enter, tableSource, superviseSource)
	tendScript      = shell.Script(shell.Enter, tableSource, tendSource)
)

// servicesFolder is part of the stored format. It is in the workspace, so that it travels with a backup.
const servicesFolder = ".sandbind/services"

func tableArgs(s providers.Sandbox, name string) []string {
	return []string{folders.Processes(s), path.Join(s.Workdir(), servicesFolder), shell.StopScript, name}
}

var (
	namePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]{0,63}$`)
	// A Ref is a name, a digest of the sandbox's ID, and the run.
	refPattern = regexp.MustCompile(`^(.+)@([0-9a-f]{8})([0-9a-f]{8})$`)
)

func checkName(name string) error {
	if !namePattern.MatchString(name) {
		return invalid(
			"a name is 1 to 64 letters, digits, dots, dashes and underscores, and starts with no dot or dash",
		)
	}
	return nil
}

func sandboxDigest(s providers.Sandbox) string {
	sum := sha256.Sum256([]byte(s.ID()))
	return hex.EncodeToString(sum[:4])
}

// call is one function of tend.sh.
type call struct {
	name, run string
	function  string
	args      []string
	env       map[string]string
	dir       string
	stdin     io.Reader
}

// problems has the error for each word with which a script can refuse.
var problems = map[string]error{
	"absent": ErrNoProcess, "closed": ErrInputClosed, "running": ErrRunning,
	"unwritable": errors.New("the sandbox's /var/tmp is missing, full or read-only"),
	"undeclared": errors.New("the workspace's " + servicesFolder + " cannot be written to"),
	"silent":     errors.New("its supervisor did not answer: the sandbox may be out of processes, memory or disk"),
}

// ask makes a call about one process, by its name or its Ref.
func ask(ctx context.Context, s providers.Sandbox, nameOrRef string, c call) (a answer, err error) {
	c.name = nameOrRef
	var elsewhere bool
	if ref := refPattern.FindStringSubmatch(nameOrRef); ref != nil {
		c.name = ref[1]
		c.run = ref[3]
		elsewhere = ref[2] != sandboxDigest(s)
	}
	err = checkName(c.name)
	switch {
	case err != nil:
	case elsewhere && c.stdin != nil:
		err = ErrInputClosed
	case elsewhere:
		a.processes = []Status{{Name: c.name, Ref: nameOrRef, State: Lost, ExitCode: -1}}
	default:
		a, err = askTable(ctx, s, c)
	}
	a.name = c.name
	if err != nil {
		err = fmt.Errorf("process %.80q: %w", c.name, err)
	}
	return a, err
}

// maxAnswer bounds what a sandbox can make the host hold.
const maxAnswer = 8 << 20

var errTooLong = fmt.Errorf("the process table's answer is over %d bytes long", maxAnswer)

func askTable(ctx context.Context, s providers.Sandbox, c call) (answer, error) {
	program := shell.Run("sh", tendScript, slices.Concat(tableArgs(s, c.name), []string{c.run, c.function}, c.args)...)
	maps.Copy(program.Env, c.env)
	var printed bytes.Buffer
	result, err := s.Exec(ctx, providers.Command{
		Args: program.Argv, Env: program.Env, Dir: cmp.Or(c.dir, "/"), Stdin: c.stdin,
		Stdout: providerkit.LimitWriter(&printed, maxAnswer, errTooLong),
	})
	if err != nil {
		return answer{}, err
	}
	if result.ExitCode != 0 {
		return answer{}, fmt.Errorf("the process table could not be read: its script exited with %d", result.ExitCode)
	}
	a := parseAnswer(printed.Bytes(), sandboxDigest(s))
	if program, missing := strings.CutPrefix(a.failure, "missing "); missing {
		return a, fmt.Errorf("%w: the sandbox lacks the program %.40q", errors.ErrUnsupported, program)
	} else if a.failure != "" {
		return a, cmp.Or(problems[a.failure], fmt.Errorf("the process table answered %.80q", a.failure))
	}
	return a, nil
}
