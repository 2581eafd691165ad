package docker_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
)

const smallDisk = 16 << 20

// fill writes a mebibyte at a time, to numbered files. It ends by itself, so that no failure fills the machine's disk.
const fill = `for i in $(seq 300); do head -c 1048576 /dev/zero >f$i; sleep 0.1; done; echo unstopped`

func TestAWriterIsStoppedAtTheDiskLimit(t *testing.T) {
	for name, line := range map[string]string{
		"in the workspace":           "mkdir big; cd big; " + fill,
		"in /var/tmp":                "mkdir /var/tmp/big; cd /var/tmp/big; " + fill,
		"in /tmp":                    "mkdir /tmp/big; cd /tmp/big; " + fill,
		"elsewhere in the container": "mkdir /run/lock/big; cd /run/lock/big; " + fill,
		"in a hidden folder":         "mkdir -p big/inner; cd big/inner; chmod 0 ..; " + fill,
		"to a deleted file": `ulimit -S -f unlimited; exec 3>big; rm big
			for i in $(seq 300); do head -c 1048576 /dev/zero >&3; sleep 0.1; done`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			lease := leaseWith(t, testdocker.Need(t).Provider(), docker.Options{Disk: smallDisk})
			_, out, err := try(t.Context(), lease, "kill -s STOP 1; "+line)
			halt, halted := errors.AsType[*providers.Halt](err)
			if !halted {
				t.Fatalf("it was not stopped: %v: %s", err, out)
			}
			Contains(t, halt.Cause, "disk limit of 16 MiB")
			told, _ := lease.LastHalt()
			Equal(t, "what the lease tells", told.Cause, halt.Cause)

			const tidy = "chmod 700 big 2>/dev/null; rm -rf big /var/tmp/big /tmp/big /run/lock/big; cat file"
			Equal(t, "the sandbox afterwards", shell(t, lease, tidy), "kept")
		})
	}
}

func TestAFullSandboxStaysUpUntilItGrows(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	lease := leaseWith(t, e.Provider(), docker.Options{Disk: smallDisk})
	Mentions(t, Err(lease.Run(t.Context(), "sh", "-c", fill)), "disk limit")
	Equal(t, "the first file", shell(t, lease, "sleep 4; wc -c <f1"), "1048576")
	Mentions(t, Err(lease.Run(t.Context(), "sh", "-c", "mkdir more; cd more; "+fill)), "disk limit")
}

func TestAMountDoesNotCountAgainstTheDiskLimit(t *testing.T) {
	t.Parallel()
	e, data := testdocker.Need(t), t.TempDir()
	if e.IsPodman() {
		t.Skip("mounts are refused on Podman")
	}
	OK(t, os.Chmod(data, 0o777))
	OK(t, os.WriteFile(filepath.Join(data, "large"), make([]byte, 2*smallDisk), 0o666))
	s := open(t, e.Provider(), providers.Spec{Options: docker.Options{
		Disk:   smallDisk,
		Mounts: []docker.Mount{{Source: data, Target: "/var/tmp/my data"}},
	}})
	// With the mount it would be over its limit from the start, and stopped as soon as it grew.
	shell(
		t,
		s,
		"head -c 8000000 /dev/zero >kept; for i in 1 2 3 4 5; do head -c 6000000 /dev/zero >f; sleep 1.2; rm f; sleep 1.2; done",
	)
}

func TestASandboxThatIsTooFullOfProcessesToWatchIsStopped(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	if e.IsGVisor() || e.IsPodman() {
		t.Skip("this engine cannot change a container's process limit")
	}
	p := e.Provider()
	s := open(t, p, providers.Spec{Options: docker.Options{Processes: 32, CPUs: 0.2}})
	Must(
		e.ContainerUpdate(
			t.Context(),
			s.ID(),
			client.ContainerUpdateOptions{Resources: &container.Resources{PidsLimit: new(int64(1))}},
		),
	)(t)
	var halt *providers.Halt
	Eventually(t, "the stop", func() bool {
		halt = Must(p.Inspect(t.Context(), s.ID()))(t).Halt
		return halt != nil
	})
	Contains(t, halt.Cause, "process limit")
}

func TestDeletedFilesInMemoryAreNoDisk(t *testing.T) {
	t.Parallel()
	s := open(t, testdocker.Need(t).Provider(), providers.Spec{Options: docker.Options{Disk: smallDisk}})
	shell(
		t,
		s,
		`exec 3>/dev/shm/a; rm /dev/shm/a; head -c 12000000 /dev/zero >&3; head -c 12000000 /dev/zero >f; sleep 4`,
	)
}

func TestOneFileCannotPassTheDiskLimit(t *testing.T) {
	t.Parallel()
	s := open(t, testdocker.Need(t).Provider(), providers.Spec{Options: docker.Options{Disk: smallDisk}})
	Equal(
		t,
		"reserving too much",
		shell(t, s, "{ fallocate -l 64M big || echo refused; } 2>/dev/null | tail -1"),
		"refused",
	)
	err := s.Write(t.Context(), "big", noise(2*smallDisk), 0o644)
	if _, halted := errors.AsType[*providers.Halt](err); !halted {
		Is(t, err, providers.ErrCapacity)
	}
}

func TestTheDiskIsLimitedByDefault(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	describe := func(options docker.Options) string {
		s := open(t, e.Provider(), providers.Spec{Options: options})
		c := Must(e.ContainerInspect(t.Context(), s.ID(), client.ContainerInspectOptions{}))(t).Container
		return strings.TrimSpace(fmt.Sprintln(c.Config.User, c.Config.Cmd[1], shell(t, s, "bash -c 'ulimit -f'")))
	}
	Equal(t, "by default", describe(docker.Options{}), "0:0 10485760 10485760")
	Equal(t, "with no limit", describe(docker.Options{Disk: docker.Unlimited}), "65531:65531 0 unlimited")
}
