package main

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/sandbind/sandbind/internal/guest/server/proc"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
)

// terminal runs the CLI as a person does.
type terminal struct {
	*testing.T
	keyboard *os.File
	screen   *providers.OutputBuffer
	exited   chan int
}

func inTerminal(t *testing.T, line string) *terminal {
	ours, theirs, err := proc.OpenTerminal(30, 100)
	OK(t, err)
	t.Cleanup(func() { proc.CloseAll(ours, theirs) })
	term := &terminal{T: t, keyboard: ours, screen: providers.NewOutputBuffer(1<<20, 0), exited: make(chan int, 1)}
	go func() { _, _ = io.Copy(term.screen, ours) }()
	go func() { term.exited <- run(t.Context(), strings.Fields(line), theirs, theirs, theirs) }()
	return term
}

func (term *terminal) await(text string) {
	term.Helper()
	Eventually(term, text, func() bool { return strings.Contains(term.screen.String(), text) })
}

func (term *terminal) send(keys string) { Must(term.keyboard.WriteString(keys))(term) }

func TestShellIsARealTerminal(t *testing.T) {
	for _, kind := range []string{"local", "docker"} {
		t.Run(kind, func(t *testing.T) {
			app := newApplication(t, testproviders.New(t, kind))
			app.say(chatKey, "first", "echo 'echo planted$((1+1))' | tee .bashrc >.profile")
			app.fails(2, "shell"+inChat, "needs a terminal")

			term := inTerminal(t, "shell"+inChat)
			term.await("sandbox:/workspace$ ")
			term.send("stty size\r")
			term.await("30 100")
			OK(t, proc.ResizeTerminal(term.keyboard, 40, 120))
			term.send("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; echo resized$?; sleep 600\r")
			term.await("resized0")
			app.say(chatKey, "second", "true") // A turn does not wait for it.
			term.send("\x03")
			term.await("^C")
			term.send("exit 7\r")
			Equal(t, "the exit code", <-term.exited, 7)
			Equal(t, "whether a start-up file ran", strings.Contains(term.screen.String(), "planted2"), false)

			term = inTerminal(t, "shell"+inChat)
			term.await("$ ")
			term.send("\r~.")
			Equal(t, "the exit code after the escape", <-term.exited, exitFailure)
			Equal(t, "whether a terminal is left", strings.Contains(app.out("process ls"+inChat), "terminal"), false)
		})
	}
}

func TestLongWorkShowsProgressOnATerminal(t *testing.T) {
	app := newApplication(t, testproviders.New(t, "local"))
	lease := Must(app.client.Manager().Acquire(t.Context(), chatKey))(t)
	term := inTerminal(t, "destroy"+inChat)
	term.await("deleting (")
	lease.Release()
	Equal(t, "the exit code", <-term.exited, 0)
}

func TestProcessListShowsNothingOfOurOwn(t *testing.T) {
	app := newApplication(t, testproviders.New(t, "local"))
	NeedProgram(t, "/usr/bin/python3")
	Must(
		app.client.Call(t.Context(), chatKey, toolkit.Call{Name: toolkit.Python, Arguments: []byte(`{"code": "1"}`)}),
	)(
		t,
	)
	Equal(t, "the processes", app.out("process ls --json"+inChat), "")
}
