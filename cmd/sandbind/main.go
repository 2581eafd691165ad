// Command sandbind runs commands in a session's sandbox, and lets an operator inspect and tend a store.
// Run "sandbind help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/providers"
)

func main() {
	os.Exit(run(signalContext(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// signalContext returns a context that ends at the first signal, with the cause [interrupted].
func signalContext() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	go func() {
		for received := range signals {
			number, _ := received.(syscall.Signal)
			if number == syscall.SIGPIPE {
				continue // it may be any socket's, and a broken stdout shows as an error from the write
			}
			cancel(interrupted{number})
			signal.Reset(os.Interrupt, syscall.SIGTERM) // a second one ends the program at once
		}
	}()
	return ctx
}

// run is the whole program. It returns the exit code.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, providers: map[string]providers.Provider{}}
	root := a.rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	err = errors.Join(err, a.close())
	if err == nil {
		return 0
	}
	code, err := a.exitCode(ctx, cmd, err)
	if err != nil {
		a.warnf("%s", printableLines(redactArgs(err.Error(), args)))
	}
	if code == exitUsage && cmd.Name() != "exec" {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	return code
}

// redactArgs hides the passwords in a message that quotes an argument, such as a store's URL given in the wrong place.
func redactArgs(message string, args []string) string {
	for _, arg := range args {
		if _, value, assigned := strings.Cut(arg, "="); assigned && strings.HasPrefix(arg, "-") {
			arg = value
		}
		if !storeurl.IsPath(arg) {
			message = strings.ReplaceAll(message, arg, storeurl.Redacted(arg))
		}
	}
	return message
}
