//go:build linux

package server

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// detachedVariable is how the local provider finds a detached command's descendants, where it has no jail.
const detachedVariable = "DETACHED_SANDBIND_COMMAND"

// relaysOwn has the variables that belong to the relay's command, and not to what the guest starts. By the first, a
// provider would end those with the relay.
var relaysOwn = []string{"SANDBIND_COMMAND", wire.ConfigVariable, "PWD", "OLDPWD", "SHLVL", "_"}

func relay(cfg wire.Config) error {
	// A model's "pkill" is not meant for it.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGTERM)
	protectFromOOM()
	conn, greeting := connect(cfg)
	if _, err := fmt.Println(greeting); err != nil || conn == nil {
		return err
	}
	go func() {
		// The wrappers keep to plain reads and writes, which every kind of pipe has.
		_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{os.Stdin})
		if cfg.Shared { // One exchange's input ends with its request.
			os.Exit(0)
		}
	}()
	_, _ = io.Copy(struct{ io.Writer }{os.Stdout}, struct{ io.Reader }{conn}) // The host sees that it was cut.
	return nil
}

// connect returns the relay's first line, and a connection if that is [wire.Ready].
func connect(cfg wire.Config) (*net.UnixConn, string) {
	h := hello{Protocol: wire.Protocol, Env: proc.Environ(), Shared: cfg.Shared}
	for _, name := range relaysOwn {
		delete(h.Env, name)
	}
	isStarting := cfg.Starting
	deadline := time.Now().Add(4 * answerTimeout)
	for pause := time.Millisecond; time.Now().Before(deadline); pause = min(pause*5/4, 100*time.Millisecond) {
		conn, answer, err := greet(cfg.Folders, h, answerTimeout)
		if answer.serves(cfg) {
			return conn, wire.Ready
		}
		if err == nil {
			_ = conn.Close()
		}
		switch {
		case answer.Protocol > wire.Protocol:
			return nil, wire.Newer
		case isStarting:
			time.Sleep(pause)
		case cfg.HostStarts:
			return nil, wire.Absent
		default:
			if err := startGuest(); err != nil {
				return nil, fmt.Sprintf("%s %.500q", wire.Failed, err.Error())
			}
			isStarting = true
		}
	}
	return nil, wire.Failed + " it did not start: the sandbox may be out of processes, memory or disk"
}

// startGuest returns once a guest serves, or has said why it cannot.
func startGuest() error {
	report, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer report.Close()
	child, err := startSelf("detach", theirs)
	proc.CloseAll(theirs)
	if err != nil {
		return err
	}
	said, _ := io.ReadAll(io.LimitReader(report, 500)) // The guest closes its end once it serves.
	_, _ = child.Wait()                                // It has said what matters.
	if len(said) > 0 {
		return errors.New(string(said))
	}
	return nil
}

// detach sheds the marks by which a provider ends a command's descendants, and leaves the guest with no parent.
func detach() error {
	for _, mark := range []int{unix.RLIMIT_LOCKS, unix.RLIMIT_RSS} {
		var limit unix.Rlimit
		if unix.Getrlimit(mark, &limit) == nil {
			limit.Cur = limit.Max
			_ = unix.Setrlimit(mark, &limit) // gVisor lacks the first.
		}
	}
	_, err := startSelf("serve", os.Stderr)
	return err
}

func startSelf(command string, stderr *os.File) (*os.Process, error) {
	nothing, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer nothing.Close()
	return os.StartProcess(os.Args[0], []string{os.Args[0], command}, &os.ProcAttr{
		Dir:   "/",
		Env:   []string{wire.ConfigVariable + "=" + os.Getenv(wire.ConfigVariable)},
		Files: []*os.File{nothing, nothing, stderr},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
}

// protectFromOOM makes this process the last that the kernel kills for memory, as far as it may.
func protectFromOOM() {
	for _, score := range []string{"-900", "0"} {
		if os.WriteFile("/proc/self/oom_score_adj", []byte(score), 0) == nil {
			return
		}
	}
}
