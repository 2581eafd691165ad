//go:build linux

package server

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	cpuSample = time.Second / 2
	diskLimit = 2 * time.Second
)

func (g *guest) measure(_ context.Context, _ *exchange, request wire.Measure) (u wire.Usage, _ error) {
	ids := proc.IDs
	if request.SeesOthers {
		ids = func() []int { return append(g.spawner.All().IDs(), os.Getpid()) }
	}
	began, before := time.Now(), totalCPU(ids())
	time.Sleep(cpuSample)
	u.CPU = max(0, (totalCPU(ids())-before).Seconds()/time.Since(began).Seconds())
	for _, pid := range ids() {
		u.Memory += memoryOf(pid)
	}
	u.Disk, u.DiskIsPartial = diskOf(g.cfg.Workspace)

	u.Running = g.cells.Running()
	for _, status := range g.table.List() {
		if status.State == wire.Running {
			u.Running = append(u.Running, status.Command)
		}
	}
	if !request.SeesOthers {
		u.Running = append(u.Running, g.otherCommands()...)
	}
	u.Running = u.Running[:min(len(u.Running), wire.MaxRunning)]
	for i, command := range u.Running {
		u.Running[i] = fmt.Sprintf("%.200s", g.secrets.Mask(command))
	}
	return u, nil
}

// totalCPU does not fall when a process ends, since its parent then takes its time over.
func totalCPU(ids []int) (total time.Duration) {
	for _, pid := range ids {
		total += proc.ActivityOf(pid).CPU
	}
	return total
}

func procFile(pid int, name string) []byte {
	data, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + name) // The process may have ended.
	return data
}

// memoryOf shares out the pages that processes have in common, where the system tells that.
func memoryOf(pid int) int64 {
	_, amount, isShared := strings.Cut(string(procFile(pid, "smaps_rollup")), "\nPss:")
	if !isShared {
		_, amount, _ = strings.Cut(string(procFile(pid, "status")), "\nVmRSS:")
	}
	amount, _, _ = strings.Cut(amount, "kB")
	kibibytes, _ := strconv.ParseInt(strings.TrimSpace(amount), 10, 64) // A kernel's thread has none.
	return kibibytes << 10
}

func diskOf(root string) (size int64, isPartial bool) {
	deadline := time.Now().Add(diskLimit)
	linked := map[uint64]bool{}
	_ = filepath.WalkDir(root, func(name string, _ fs.DirEntry, _ error) error { // It passes over what it cannot read.
		var stat syscall.Stat_t
		if syscall.Lstat(name, &stat) == nil && !linked[stat.Ino] {
			size += stat.Blocks * 512
			if stat.Nlink > 1 {
				linked[stat.Ino] = true
			}
		}
		isPartial = time.Now().After(deadline)
		if isPartial {
			return fs.SkipAll
		}
		return nil
	})
	return size, isPartial
}

// otherCommands returns those that the host runs through the provider alone. Each leads a session, and has a variable.
func (g *guest) otherCommands() (all []string) {
	own := g.spawner.All().IDs()
	for _, pid := range proc.IDs() {
		session, _ := unix.Getsid(pid) // It may have ended.
		if session != pid || slices.Contains(own, pid) {
			continue
		}
		line := strings.TrimSpace(strings.ReplaceAll(string(procFile(pid, "cmdline")), "\x00", " "))
		isCommand := bytes.Contains(procFile(pid, "environ"), []byte("SANDBIND_COMMAND="))
		if isCommand && !strings.Contains(line, "sandbind") {
			all = append(all, line)
		}
	}
	return all
}
