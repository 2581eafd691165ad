package adaptertest

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b"
)

func TestAnEmulatedHomeIsNotEmpty(t *testing.T) {
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		Contains(t, shell(t, s.sandbox(t), "ls -A"), ".bash_logout", ".bashrc", ".profile")
	})
}

func TestE2BsPauseKeepsProcessesUnlessItIsDiskOnly(t *testing.T) {
	s := startE2B(t, habits{})
	pauses := map[string]func(id string){
		"a suspend":  func(id string) { OK(t, s.provider.Suspend(t.Context(), id)) },
		"idle timer": func(string) { s.Advance(time.Hour) },
	}
	for cause, pause := range pauses {
		for diskOnly, want := range map[bool]string{false: "alive\nin memory\n", true: ""} {
			box := s.sandboxFrom(t, providers.Spec{Options: e2b.Options{DiskOnly: diskOnly}})
			shell(t, box, `echo in memory >/dev/shm/file; setsid sleep 600 >/dev/null 2>&1 & echo $! >pid`)
			pause(box.ID())
			Equal(t, "the state", Must(s.provider.Inspect(t.Context(), box.ID()))(t).State, providers.Suspended)
			box = Must(s.provider.Connect(t.Context(), box.ID()))(t)
			const look = `grep -qs '(sleep) [SR]' /proc/$(cat pid)/stat && echo alive; cat /dev/shm/file 2>/dev/null; true`
			Equal(t, "what is left after "+cause, shell(t, box, look), want)
		}
	}
}

func TestE2BsPauseCutsACommandsStream(t *testing.T) {
	s := startE2B(t, habits{})
	box := s.sandbox(t)
	pause := providerkit.WriterFunc(func(p []byte) (int, error) {
		return len(p), s.provider.Suspend(context.Background(), box.ID())
	})
	idle, w := io.Pipe()
	defer w.Close()
	_, err := box.Exec(t.Context(), providers.Command{Shell: "echo; sleep 600", Stdin: idle, Stdout: pause})
	Is(t, err, providers.ErrNotRunning)
	Equal(t, "no effect", providers.NoEffect(err), false)
}
