package adaptertest

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func onSmallDisks(t *testing.T, shellName string, test func(*testing.T, *service)) {
	t.Parallel()
	NeedProgram(t, "nsenter")
	NeedProgram(t, shellName)
	onBoth(t, habits{diskSize: 24 << 20, shell: shellName, unchecked: true}, test)
}

func TestFullDisk(t *testing.T) {
	onSmallDisks(t, "zsh", func(t *testing.T, s *service) {
		box := s.sandbox(t)
		OK(t, box.Write(t.Context(), "dir/file", strings.NewReader("old"), 0o644))
		Is(t, box.Write(t.Context(), "dir/file", noise(30<<20), 0o644), providers.ErrCapacity)
		Equal(t, "what is left", shell(t, box, "ls -A dir; cat dir/file"), "file\nold")

		Contains(t, shell(t, box, "cat /dev/zero >big; true"), "No space left")
		Equal(t, "output", shell(t, box, "echo hi"), "hi\n")
		Is(t, box.Write(t.Context(), "new", strings.NewReader("x"), 0o644), providers.ErrCapacity)
		OK(t, box.RemoveAll(t.Context(), "big"))
		OK(t, box.Write(t.Context(), "new", strings.NewReader("x"), 0o644))
	})
}

func TestDaytonaNamesTheDiskWhenACommandHasNoRoomAtAll(t *testing.T) {
	NeedProgram(t, "nsenter")
	box := startDaytona(t, habits{diskSize: 8 << 20, unchecked: true}).sandbox(t)
	wantFull := func(line string) {
		err := Err(box.Exec(t.Context(), providers.Command{Shell: line}))
		Is(t, err, providers.ErrCapacity)
		Mentions(t, err, "disk is full")
	}
	wantFull("cat /dev/zero >/dev/shm/big; echo lost")
	OK(t, box.RemoveAll(t.Context(), "/dev/shm/big"))
	OK(t, box.Write(t.Context(), "/dev/shm/fits", noise(64<<20), 0o644))
	Equal(t, "output through /tmp", shell(t, box, "echo hi"), "hi\n")
	wantFull("cat /dev/zero >big; echo lost")
}

func TestStreamsNeedNoDiskOfTheirOwnSize(t *testing.T) {
	NeedGNUTools(t)
	onSmallDisks(t, "dash", func(t *testing.T, s *service) {
		from, to := s.sandbox(t), s.sandbox(t)
		OK(t, from.Write(t.Context(), "data", noise(14<<20), 0o644))
		OK(t, workspace.Transfer(t.Context(), from, to))

		// This is more than the disk and /dev/shm hold together.
		const size = 90 << 20
		want, got := sha256.New(), sha256.New()
		cmd := providers.Command{Args: []string{"cat"}, Stdin: io.TeeReader(noise(size), want), Stdout: got}
		Must(to.Exec(t.Context(), cmd))(t)
		Equal(t, "the checksum", fmt.Sprintf("%x", got.Sum(nil)), fmt.Sprintf("%x", want.Sum(nil)))
	})
}

func TestChildInTheBackgroundLivesOnAndFillsNoDisk(t *testing.T) {
	onSmallDisks(t, "dash", func(t *testing.T, s *service) {
		box := s.sandbox(t)
		const server = `(until [ -e go ]; do sleep 0.05; done; head -c 100000000 /dev/zero && echo >&2 && : >wrote; sleep 600) & echo up`
		Equal(t, "output", shell(t, box, server), "up\n")
		shell(
			t,
			box,
			`: >go; i=0; until [ -e wrote ]; do [ $((i += 1)) -lt 1200 ] || exit; sleep 0.05; done; test -e wrote`,
		)
		Equal(
			t,
			"file systems with over 2 MiB in use",
			shell(t, box, `df -k . /dev/shm | awk 'NR > 1 && $3 > 2048'`),
			"",
		)
	})
}

func TestFolderWithVeryManyEntries(t *testing.T) {
	t.Parallel()
	// Long names bring the small run's reply past the limit too.
	count, width := Scale(40_000, 90_000), Scale(250, 12)
	onBoth(t, habits{unchecked: true}, func(t *testing.T, s *service) {
		box := s.sandbox(t)
		shell(t, box, fmt.Sprintf("mkdir /dev/shm/d; cd /dev/shm/d; seq -f %%0%d.0f %d | xargs touch", width, count))
		infos := Must(box.ReadDir(t.Context(), "/dev/shm/d"))(t)
		Equal(
			t,
			"the count, and the last",
			fmt.Sprint(len(infos), " ", infos[len(infos)-1].Name),
			fmt.Sprintf("%d %0*d", count, width, count),
		)
	})
}

func TestDaytonasOwnFolderIsNeitherTakenNorOverwritten(t *testing.T) {
	NeedGNUTools(t)
	daytona := startDaytona(t, habits{}).sandbox(t)
	other := startE2B(t, habits{}).sandbox(t)
	const files = "find . -type f | sort | xargs"
	shell(t, daytona, "mkdir -p project/.daytona; : >project/.daytona/mine")
	OK(t, workspace.Transfer(t.Context(), daytona, other))
	Equal(t, "what was taken", shell(t, other, files), "./.bash_logout ./.bashrc ./.profile ./project/.daytona/mine\n")

	shell(t, other, "mkdir .daytona; : >.daytona/stale")
	Equal(
		t,
		"what was skipped",
		fmt.Sprint(Must(workspace.Copy(t.Context(), other, daytona, nil))(t).Skipped),
		"[.daytona]",
	)
	Equal(t, "what is there", shell(t, daytona, files),
		"./.bash_logout ./.bashrc ./.daytona/sessions/entrypoint/output.log ./.profile ./project/.daytona/mine\n")
	Equal(
		t,
		"files, when it is asked for by name",
		Must(workspace.Pull(t.Context(), daytona, ".daytona", t.TempDir(), nil))(t).Files,
		1,
	)
}
