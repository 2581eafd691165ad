package conformance

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// strictMistakes maps each mistake that only Strict catches to the case that is meant to catch it.
var strictMistakes = map[mistake]string{
	"output through a file":            "StreamsByName",
	"one writer, two pipes":            "OneStream",
	"waits for the pipes":              "BackgroundChild",
	"launcher in the command's group":  "OwnProcessGroup",
	"launcher on the command's PATH":   "OwnVariables",
	"cancel reaches the group alone":   "CancelKillsEveryDescendant",
	"grace ignored":                    "GracePeriod",
	"launcher in plain sight":          "HiddenLauncher",
	"cancel read as an outage":         "CallersOwnFailureInACommand",
	"reader's error read as an outage": "CallersOwnFailure",
	"link replaced":                    "WriteThroughLinks",
	"refusal read as an outage":        "ReadOnlyFolders",
	"odd name fails the listing":       "NamesThatAreNotText",
}

// laxSandbox makes one of strictMistakes.
type laxSandbox struct {
	providers.Sandbox
	mistake
}

func (s laxSandbox) Exec(ctx context.Context, cmd providers.Command) (providers.Result, error) {
	wrap := func(launcher string) {
		cmd.Shell, cmd.Args = "", append([]string{"/bin/sh", "-c", launcher, "sh"}, cmd.Argv()...)
	}
	switch s.mistake {
	case "output through a file":
		wrap(`"$@" >out; cat out`)
	case "one writer, two pipes":
		cmd.Stderr = providerkit.WriterFunc(cmd.Stdout.Write)
	case "waits for the pipes":
		wrap(`"$@" | cat`)
	case "launcher in the command's group", "launcher in plain sight":
		wrap(`"$@"; exit`)
	case "launcher on the command's PATH":
		wrap(`exec env "$@"`)
	case "cancel reaches the group alone":
		if strings.Contains(cmd.Shell, "setsid") {
			//nolint:errcheck // ends with the sandbox
			go s.Sandbox.Exec(
				context.WithoutCancel(ctx),
				providers.Command{Shell: "./tick 2.ticks", Dir: cmd.Dir},
			)
		}
	case "grace ignored":
		cmd.GracePeriod = min(cmd.GracePeriod, 0)
	}
	result, err := s.Sandbox.Exec(ctx, cmd)
	if s.mistake == "cancel read as an outage" && ctx.Err() != nil {
		err = &providers.Error{Err: errors.Join(ctx.Err(), context.Cause(ctx))}
	}
	return result, err
}

func (s laxSandbox) Write(ctx context.Context, name string, r io.Reader, mode fs.FileMode) error {
	switch {
	case s.mistake == "link replaced":
		_ = s.RemoveAll(ctx, name)
	case s.mistake == "refusal read as an outage" && strings.HasPrefix(name, "/usr/"):
		return &providers.Error{}
	}
	err := s.Sandbox.Write(ctx, name, r, mode)
	if s.mistake == "reader's error read as an outage" && err != nil {
		return &providers.Error{Err: err}
	}
	return err
}

func (s laxSandbox) ReadDir(ctx context.Context, name string) ([]providers.FileInfo, error) {
	infos, err := s.Sandbox.ReadDir(ctx, name)
	odd := func(info providers.FileInfo) bool { return strings.ContainsRune(info.Name, utf8.RuneError) }
	if s.mistake == "odd name fails the listing" && slices.ContainsFunc(infos, odd) {
		return nil, &providers.Error{}
	}
	return infos, err
}
