package process_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/toolkit/process"
)

var (
	everywhere = append([]string{"unconfined", "e2b zsh", "daytona dash"}[:Scale(1, 3)], testproviders.Usual...)
	// bothWays has a provider that detaches, and one that leaves that to setsid.
	bothWays = []string{"local", "e2b"}
)

// box is a sandbox under test.
type box struct {
	*testing.T
	providers.Sandbox
	provider providers.Provider
	ctx      context.Context
}

func on(t *testing.T, names []string, test func(b box)) {
	testproviders.On(t, names, func(t *testing.T, p providers.Provider) { test(newBox(t, p, providers.Spec{})) })
}

func newBox(t *testing.T, p providers.Provider, spec providers.Spec) box {
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	t.Cleanup(cancel)
	return box{t, Must(p.Connect(ctx, Must(p.Create(ctx, spec))(t).ID))(t), p, ctx}
}

// endingAtSuspend returns the spec of a sandbox whose processes do not outlast a suspend.
func endingAtSuspend(p providers.Provider) providers.Spec {
	if _, keepsMemory := p.(*e2b.Provider); keepsMemory {
		return providers.Spec{Options: e2b.Options{DiskOnly: true}}
	}
	return providers.Spec{}
}

// reconnect returns another handle, as another replica has.
func (b box) reconnect() box {
	b.Sandbox = Must(b.provider.Connect(b.ctx, b.ID()))(b.T)
	return b
}

func (b box) start(name string, spec process.Spec) process.Status {
	b.Helper()
	return Must(process.Start(b.ctx, b.Sandbox, name, spec))(b.T)
}

func (b box) get(name string) process.Status {
	b.Helper()
	return Must(process.Get(b.ctx, b.Sandbox, name))(b.T)
}

func (b box) shell(line string) string {
	b.Helper()
	var out strings.Builder
	Must(b.Exec(b.ctx, providers.Command{Shell: line, Stdout: &out, Stderr: &out}))(b.T)
	return strings.TrimSpace(out.String())
}

// follow returns a process's output, with "[N]" for what was dropped, until it has ended or that holds until.
func (b box) follow(name, until string) (text string, last process.Output) {
	b.Helper()
	for out, err := range process.Follow(b.ctx, b.Sandbox, name, 0) {
		OK(b.T, err)
		if out.Dropped > 0 {
			text += fmt.Sprintf("[%d]", out.Dropped)
		}
		text, last = text+string(out.Data), out
		if until != "" && strings.Contains(text, until) {
			break
		}
	}
	return text, last
}

func (b box) wantEnd(name string, state process.State, code int, output string) {
	b.Helper()
	text, last := b.follow(name, "")
	Equal(
		b.T,
		"the end of "+name,
		fmt.Sprint(last.Status.State, " ", last.Status.ExitCode, " ", text),
		fmt.Sprint(state, " ", code, " ", output),
	)
}

// wantStill checks that nothing appends to the file "ticks" any more.
func (b box) wantStill() {
	b.Helper()
	Equal(b.T, "whether something still ticks", b.shell(`: >ticks; sleep 0.4; wc -c <ticks`), "0")
}

const ticking = `while echo >>ticks; do sleep 0.05; done`

func TestAProcessIsStartedFedAndFollowedFromAnywhere(t *testing.T) {
	on(t, everywhere, func(b box) {
		const awkward = "a b'\"$(x)`y`\\\n\t*é"
		files := b.shell("mkdir 'my dir'; ls -A")
		spec := process.Spec{
			Args: []string{
				"/bin/sh",
				"-c",
				`printf '%s|%s|%s|%s\n' "$0" "$name" "$PATH" "${PWD##*/}"; echo error >/dev/stderr; /bin/cat; exit 3`,
				awkward,
			},
			Env:   map[string]string{"name": awkward, "PATH": "/nowhere"},
			Dir:   "my dir",
			Input: true,
		}
		started := b.start("job", spec)
		Equal(
			b.T,
			"at first",
			fmt.Sprint(started.State, started.StartedNow, started.ExitCode, started.Succeeded()),
			"runningtrue -1 false",
		)
		head := awkward + "|" + awkward + "|/nowhere|my dir\nerror\n"
		text, _ := b.reconnect().follow("job", "error\n")
		Equal(b.T, "while it runs", text, head)

		OK(b.T, process.Write(b.ctx, b.reconnect(), "job", strings.NewReader("\x00\xff one\n")))
		OK(b.T, process.Write(b.ctx, b, started.Ref, strings.NewReader("two")))
		OK(b.T, process.CloseInput(b.ctx, b, "job"))
		ended := Must(process.Wait(b.ctx, b, "job"))(b.T)
		Equal(b.T, "its end is told", ended.EndedAt.IsZero(), false)
		b.wantEnd("job", process.Exited, 3, head+"\x00\xff one\ntwo")
		out := Must(process.Read(b.ctx, b, "job", ended.OutputSize-2))(b.T)
		Equal(b.T, "from an offset", fmt.Sprint(string(out.Data), out.Done()), "wotrue")
		Is(b.T, process.Write(b.ctx, b, "job", strings.NewReader("late")), process.ErrInputClosed)

		Equal(b.T, "started again", b.start("job", spec).StartedNow, false)
		Is(b.T, Err(process.Start(b.ctx, b, "job", process.Spec{Shell: "true"})), process.ErrNameTaken)
		OK(b.T, process.Remove(b.ctx, b, "job"))
		b.start("job", process.Spec{Args: []string{"no-such-program"}})
		Equal(b.T, "a missing program", Must(process.Wait(b.ctx, b, "job"))(b.T).ExitCode, 127)
		Is(b.T, Err(process.Get(b.ctx, b, started.Ref)), process.ErrNoProcess)
		Equal(b.T, "the workspace", b.shell("ls -A"), files)
	})
}

func TestRacingStartsRunItOnce(t *testing.T) {
	on(t, testproviders.Real, func(b box) {
		var racers sync.WaitGroup
		won := make(chan string, 6)
		for range cap(won) {
			racers.Go(func() {
				status, err := process.Start(b.ctx, b, "once", process.Spec{Shell: "echo ran >>runs"})
				if err != nil {
					b.Error(err)
				} else if status.StartedNow {
					won <- status.Ref
				}
			})
		}
		racers.Wait()
		Equal(b.T, "it succeeded", Must(process.Wait(b.ctx, b, "once"))(b.T).Succeeded(), true)
		Equal(b.T, "starts and runs", fmt.Sprint(len(won), b.shell("cat runs")), "1ran")
	})
}

func TestStopIsGentleAndReachesTheWholeTree(t *testing.T) {
	Slow(t)
	on(t, everywhere, func(b box) {
		b.start("other", process.Spec{Shell: "sleep 300"})
		b.start("tree", process.Spec{Shell: `
			(setsid env -i /bin/sh -c 'trap "" TERM; ` + ticking + `' 2>/dev/null &)
			sh -c 'trap "sleep 1; echo child; exit" TERM; echo ready | tee ready; while :; do sleep 0.05; done 2>/dev/null' 2>/dev/null &
			trap 'echo parent; exit 0' TERM; until [ -s ticks ] && [ -s ready ]; do sleep 0.05; done; echo ticking; wait`})
		b.follow("tree", "ticking")
		Is(b.T, process.Remove(b.ctx, b, "tree"), process.ErrRunning)
		stopped := Must(process.Stop(b.ctx, b.reconnect(), "tree", 4*time.Second))(b.T)
		Equal(b.T, "it is told as a success", stopped.Succeeded(), false)
		b.wantEnd("tree", process.Stopped, 0, "ready\nticking\nparent\nchild\n")
		b.wantStill()
		Equal(b.T, "its neighbour", b.get("other").State, process.Running)
		Equal(b.T, "with no grace", Must(process.Stop(b.ctx, b, "other", 0))(b.T).ExitCode, 137)
	})
}

func TestChildrenEndWithTheirCommand(t *testing.T) {
	on(t, bothWays, func(b box) {
		spec := process.Spec{
			Shell: `(` + ticking + `) & trap - INT; sh -c 'kill -INT $$; echo SIGINT is ignored'; echo done`,
		}
		b.start("job", spec)
		b.wantEnd("job", process.Exited, 0, "done\n")
		b.wantStill()
	})
}

func TestAProcessOutlivesCancelledCallsAndCommonKills(t *testing.T) {
	on(t, testproviders.Usual, func(b box) {
		b.start("job", process.Spec{Args: []string{"cat"}, Input: true})
		ctx, cancel := context.WithTimeout(b.ctx, 700*time.Millisecond)
		defer cancel()
		Is(b.T, Err(process.Wait(ctx, b, "job")), context.DeadlineExceeded)
		b.shell("trap '' TERM; pkill -x sh; pkill guest; pkill sleep; rm -rf /tmp/*")
		OK(b.T, process.Write(b.ctx, b, "job", strings.NewReader("alive")))
		OK(b.T, process.CloseInput(b.ctx, b, "job"))
		b.wantEnd("job", process.Exited, 0, "alive")
	})
}

func TestAProcessThatASuspendOrALossEndedSaysSo(t *testing.T) {
	testproviders.On(
		t,
		append([]string{"unconfined"}, testproviders.Usual...),
		func(t *testing.T, p providers.Provider) {
			b := newBox(t, p, endingAtSuspend(p))
			ref := b.start("job", process.Spec{Shell: `echo began; (setsid sh -c '` + ticking + `' &); sleep 300`}).Ref
			b.start("done", process.Spec{Shell: "true"})
			Eventually(b.T, "ticks", func() bool { return b.shell("ls ticks") == "ticks" && b.get("done").Succeeded() })
			OK(b.T, b.provider.Suspend(b.ctx, b.ID()))
			b = b.reconnect()
			b.wantEnd("job", process.Lost, -1, "began\n")
			b.wantStill()
			Equal(b.T, "one that had finished", b.get("done").Succeeded(), true)
			Equal(b.T, "stopped afterwards", Must(process.Stop(b.ctx, b, "job", time.Second))(b.T).State, process.Lost)

			replacement := newBox(b.T, b.provider, providers.Spec{})
			replacement.wantEnd(ref, process.Lost, -1, "")
			Is(b.T, Err(process.Get(b.ctx, replacement, "job")), process.ErrNoProcess)
			Is(b.T, process.Write(b.ctx, replacement, ref, strings.NewReader("x")), process.ErrInputClosed)
		},
	)
}

func TestProcessesGoOnAfterAPauseThatKeepsMemory(t *testing.T) {
	on(t, []string{"e2b"}, func(b box) {
		b.start("job", process.Spec{Shell: "echo began; cat", Input: true})
		service := b.start("web", process.Spec{Shell: "sleep 300", Service: true})
		b.follow("job", "began\n")
		OK(b.T, b.provider.Suspend(b.ctx, b.ID()))
		b = b.reconnect()

		services := Must(process.StartServices(b.ctx, b))(b.T)
		Equal(b.T, "the service", services[0].Ref, service.Ref)
		Equal(b.T, "its state", services[0].State, process.Running)
		Equal(b.T, "started again", services[0].StartedNow, false)
		OK(b.T, process.Write(b.ctx, b, "job", strings.NewReader("woken")))
		OK(b.T, process.CloseInput(b.ctx, b, "job"))
		b.wantEnd("job", process.Exited, 0, "began\nwoken")
	})
}

func TestAProcessWhoseSupervisorIsKilledIsNoSuccess(t *testing.T) {
	on(t, []string{"e2b"}, func(b box) {
		b.start("job", process.Spec{Shell: ticking})
		b.shell(`until [ -s ticks ]; do sleep 0.05; done; pkill -9 guest`)
		Equal(b.T, "its state", Must(process.Wait(b.ctx, b, "job"))(b.T).State, process.Lost)
		b.wantStill()
	})
}

func TestOutputIsBoundedAndWhatWasDroppedIsTold(t *testing.T) {
	on(t, everywhere, func(b box) {
		spec := process.Spec{Shell: "echo first; yes 123456789 | head -c 2000000; echo last", MaxOutput: 256 << 10}
		b.start("job", spec)
		status := Must(process.Wait(b.ctx, b, "job"))(b.T)
		text, last := b.follow("job", "")
		head, rest, _ := strings.Cut(text, "[")
		dropped, tail, _ := strings.Cut(rest, "]")
		Equal(b.T, "dropped", dropped, fmt.Sprint(2000011-len(head)-len(tail)))
		Equal(
			b.T,
			"its ends and its size",
			fmt.Sprint(head[:6], tail[len(tail)-5:], status.OutputSize, last.Next),
			"first\nlast\n2000011 2000011",
		)
		if len(head) < 64<<10 || len(tail) < 64<<10 || len(head)+len(tail) > 256<<10 {
			b.Errorf("%d and %d bytes are kept", len(head), len(tail))
		}
	})
}

// editTable ends the guest by a sleep, and runs a script in the table's folder before the next starts.
func (b box) editTable(script string) box {
	b.Helper()
	OK(b.T, b.provider.Suspend(b.ctx, b.ID()))
	b = b.reconnect()
	Equal(b.T, "the script's output", b.shell("cd /var/tmp/sandbind/processes; "+script), "")
	return b
}

func TestOldResultsAreCleared(t *testing.T) {
	on(t, []string{"local"}, func(b box) {
		b.start("old", process.Spec{Shell: "true"})
		Must(process.Wait(b.ctx, b, "old"))(b.T)
		b = b.editTable(`sed -i 's/"ended_at":"20../"ended_at":"2001/' old/status.json`)
		b.start("running", process.Spec{Shell: "sleep 300"})
		Is(b.T, Err(process.Get(b.ctx, b, "old")), process.ErrNoProcess)

		for i := range 130 {
			Must(process.Wait(b.ctx, b, b.start(fmt.Sprint("job", i), process.Spec{Shell: "true"}).Ref))(b.T)
		}
		Equal(b.T, "how many are left", len(Must(process.List(b.ctx, b))(b.T)), 128+1)
		Is(b.T, Err(process.Get(b.ctx, b, "job1")), process.ErrNoProcess)
		Equal(b.T, "what is left", fmt.Sprint(b.get("running").State, b.get("job2").State), "runningexited")
	})
}

func TestBadRequestsAreRefused(t *testing.T) {
	on(t, bothWays, func(b box) {
		for cause, spec := range map[string]process.Spec{
			"exactly one": {}, "put it in a file": {Shell: strings.Repeat("x", 20<<10)}, "MaxOutput": {Shell: "true", MaxOutput: 1},
			"only a service": {Shell: "true", Port: 80}, "not a port": {Shell: "true", Service: true, Port: 1 << 16}, "NUL": {Shell: "\x00"},
			"absent": {Shell: "true", Dir: "absent"},
		} {
			err := Err(process.Start(b.ctx, b, "job", spec))
			Is(b.T, err, providers.ErrInvalid)
			Mentions(b.T, err, cause)
		}
		for _, name := range []string{"", "..", "../x", "a/b", "-rf", ".gate", "a b", "*", strings.Repeat("x", 65), "../x@0123456789abcdef"} {
			Is(b.T, Err(process.Start(b.ctx, b, name, process.Spec{Shell: "true"})), providers.ErrInvalid)
			Is(b.T, process.Remove(b.ctx, b, name), providers.ErrInvalid)
		}
		Is(b.T, Err(process.Stop(b.ctx, b, "job", 0)), process.ErrNoProcess)
		Is(b.T, process.Remove(b.ctx, b, "job"), process.ErrNoProcess)
		Is(b.T, Err(process.Read(b.ctx, b, "job", -1)), providers.ErrInvalid)

		// The longest command fits, however it has to be quoted.
		b.start("quotes", process.Spec{Args: []string{"sleep", "300", strings.Repeat("'", 12<<10-10)}, Service: true})
		b.start("deaf", process.Spec{Shell: "sleep 300"})
		Is(b.T, process.Write(b.ctx, b, "deaf", strings.NewReader("x")), process.ErrInputClosed)
		b.start("brief", process.Spec{Shell: "head -c 1", Input: true})
		Is(b.T, process.Write(b.ctx, b, "brief", io.LimitReader(zeros{}, 1<<20)), process.ErrInputClosed)
	})
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestAForgedTableGivesNoNonsense(t *testing.T) {
	on(t, []string{"local"}, func(b box) {
		b.start("job", process.Spec{Shell: "echo out"})
		Must(process.Wait(b.ctx, b, "job"))(b.T)
		b = b.editTable(
			`for name in 'bad name' state size huge; do cp -r job "$name"; sed -i "s/\"job/\"$name/" "$name"/s*; done
			sed -i s/exited/fine/ state/s*; sed -i 's/size":4/size":99/' size/s*; head -c 9000000 /dev/zero >>huge/status.json
			mkdir empty pipe; mkfifo pipe/status.json job/out.7`,
		)
		Equal(b.T, "listed", len(Must(process.List(b.ctx, b))(b.T)), 3)
		b.wantEnd("size", process.Exited, 0, "out\n[95]")
		b.wantEnd("state", process.Lost, -1, "out\n")
		b.wantEnd("job", process.Exited, 0, "out\n[3]")
	})
}
