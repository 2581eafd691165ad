// Package confine runs commands under bubblewrap, for the local provider and the emulators.
package confine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/sandbind/sandbind/internal/providerkit"
)

// Path is the PATH that commands start with.
const Path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// systemPaths are visible read-only. /etc is not, since it holds the host's secrets.
var systemPaths = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64",
	"/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/fonts", "/etc/matplotlibrc",
	"/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf",
	"/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust/extracted",
}

// Jail describes what a command can see: the system's programs, the writable folders, and its own
// /tmp, /dev and /proc.
type Jail struct {
	// Bubblewrap is the program from [Find]. If it is empty, commands are not confined at all.
	Bubblewrap string
	Writable   []Mount
	// Hidden lists host folders to cover up, should they lie among the system's programs.
	Hidden []string
	// NoNetwork gives each command, or each Group, a loopback of its own, and nothing else.
	NoNetwork bool
	// StartLock, with NoNetwork and no Group, makes the jail's commands share one loopback, whichever process starts
	// them. It is a path that they cannot reach, and is locked while each starts. The jail must have a [StateDir].
	StartLock string
	// Group, if set, lets commands see each other and leave children behind. Without it every process
	// ends with its command.
	Group *Group
	// Disks, if set, is the view in which Writable is found.
	Disks *Disks
	// Shell, if set, is the program that stands in for /bin/sh.
	Shell string
}

// Mount shows the host's folder at another path.
type Mount struct{ Host, Inside string }

// Find returns the path of a bubblewrap that works on this machine.
func Find(ctx context.Context) (string, error) {
	const advice = "install it (Debian and Ubuntu: apt install bubblewrap; it needs Linux with user namespaces)"
	program, err := exec.LookPath("bwrap")
	if err != nil {
		return "", errors.New("bubblewrap (bwrap) is not on the PATH: " + advice)
	}
	jail := Jail{Bubblewrap: program, NoNetwork: true}
	if _, err := jail.Run(ctx, Task{Command: Command{Argv: []string{"/bin/sh", "-c", ":"}, Dir: "/"}}); err != nil {
		return "", fmt.Errorf("bubblewrap (%s) does not work here: %w: %s", program, err, advice)
	}
	return program, nil
}

// options returns bubblewrap's options. joined means that the command starts in the network of the jail's others.
func (j Jail) options(env map[string]string, joined bool) []string {
	args := []string{"--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--cap-drop", "ALL"}
	if j.Group != nil {
		// The command dies with its group. It must not die with its parent, which bubblewrap makes only to
		// enter the namespace, and which may exit late on a busy machine.
		args = append(args, "--userns", "5", "--pidns", "6")
	} else {
		args = append(args, "--unshare-user", "--unshare-pid", "--die-with-parent", "--as-pid-1")
	}
	if joined {
		// The owner of that network may know this user as root.
		args = append(args, "--uid", strconv.Itoa(os.Getuid()), "--gid", strconv.Itoa(os.Getgid()))
	} else if j.NoNetwork && j.Group == nil {
		args = append(args, "--unshare-net")
	}
	args = append(args, systemMounts()...)
	if j.Shell != "" {
		sh, _ := filepath.EvalSymlinks("/bin/sh") // without it bubblewrap fails, and says so
		args = append(args, "--ro-bind", j.Shell, sh)
	}
	for _, dir := range j.Hidden {
		if real, err := filepath.EvalSymlinks(dir); err == nil && amongSystemPaths(real) {
			args = append(args, "--tmpfs", real, "--remount-ro", real)
		}
	}
	args = append(args, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")
	for _, mount := range j.Writable {
		args = append(args, "--bind", mount.Host, mount.Inside)
	}
	args = append(args, "--remount-ro", "/", "--chdir", "/")
	for _, name := range slices.Sorted(maps.Keys(env)) {
		args = append(args, "--setenv", name, env[name])
	}
	return args
}

func systemMounts() []string {
	var args []string
	for _, name := range systemPaths {
		if target, err := os.Readlink(name); err == nil && filepath.Dir(name) == "/" {
			args = append(args, "--symlink", target, name)
		} else {
			args = append(args, "--ro-bind-try", name, name)
		}
	}
	return args
}

func amongSystemPaths(dir string) bool {
	return slices.ContainsFunc(systemPaths, func(system string) bool {
		rel, inside := providerkit.Below(system, dir)
		return inside && rel != "." && rel != "bin" && rel != "sbin"
	})
}
