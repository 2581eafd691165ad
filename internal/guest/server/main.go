//go:build linux

// Package server is the program that runs inside a sandbox. It has these commands:
//
//	relay     joins its input and output to the resident guest, which it starts if need be
//	detach    starts the resident guest, with no parent, no variables and no mark of the command that ran it
//	serve     is the resident guest
//	carry     hands a shell's folder and variables to the guest
//	app       calls one of the host's functions
//	pause     takes a name and seconds, and stops all that the guest has started for so long; 0 ends that pause
//
// The first three get a [wire.Config] in a variable. No command line has a word that a model's "pkill -f" is likely to
// look for.
package server

import (
	"encoding/json"
	"errors"
	"os"
	"path"
	"runtime"
	"strconv"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/calls"
	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// Main runs a command.
func Main(args []string) error {
	// Each thread counts against the sandbox's limit on processes.
	runtime.GOMAXPROCS(min(2, runtime.GOMAXPROCS(0)))
	switch {
	case len(args) >= 2 && args[0] == "app":
		return app(args[1], args[2:])
	case len(args) == 3 && args[0] == "carry":
		return carry(args[1], args[2])
	case len(args) == 3 && args[0] == "pause":
		return pause(args[1], args[2])
	}

	var cfg wire.Config
	err := json.Unmarshal([]byte(os.Getenv(wire.ConfigVariable)), &cfg)
	if err != nil || len(args) != 1 || len(cfg.Folders) == 0 {
		return errors.New("this program serves sandbind's tools, and is not for running by hand")
	}
	switch args[0] {
	case "relay":
		return relay(cfg)
	case "detach":
		return detach()
	}
	return serve(cfg)
}

// opCarry is for the program's own use.
var opCarry = wire.Op[calls.Left, wire.None]{Name: "carry"}

func carry(folder, command string) error {
	left := calls.Left{Command: command, Env: proc.Environ()}
	var err error
	left.Folder, err = os.Getwd()
	if err != nil {
		left.Folder = os.Getenv("PWD") // It has been removed, which the next command is told.
	}
	_, err = ask([]string{folder}, opCarry, left, answerTimeout)
	return err
}

func pause(name, seconds string) error {
	n, err := strconv.Atoi(seconds)
	if err != nil {
		return err
	}
	request := wire.Pause{Name: name, Limit: time.Duration(n) * time.Second}
	_, err = ask([]string{path.Dir(os.Args[0])}, wire.PauseAll, request, answerTimeout)
	return err
}

// ask has one exchange with the guest whose socket is in one of some folders. A timeout of zero is none.
func ask[In, Out any](folders []string, op wire.Op[In, Out], in In, timeout time.Duration) (out Out, _ error) {
	conn, _, err := greet(folders, hello{Protocol: wire.Protocol}, answerTimeout)
	if err != nil {
		return out, err
	}
	defer conn.Close()
	if timeout > 0 {
		_ = conn.SetDeadline(time.Now().Add(timeout)) // It is open.
	}
	request := wire.Encode(wire.Request{Op: op.Name, Input: wire.Encode(in)})
	if _, err := conn.Write(wire.Frame(wire.KindRequest, request)); err != nil {
		return out, err
	}
	for {
		kind, payload, err := wire.ReadFrame(conn, wire.MaxRequest)
		switch {
		case err != nil:
			return out, err
		case kind == wire.KindFailure:
			return out, errors.New(string(payload))
		case kind == wire.KindResult:
			err = json.Unmarshal(payload, &out)
			return out, err
		}
	}
}
