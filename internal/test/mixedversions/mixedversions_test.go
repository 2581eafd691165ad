//go:build unix

package mixedversions

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

const (
	firstRelease = "145cf39"
	root         = "../../.."
)

func run(t *testing.T, dir string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr, cmd.Env = dir, &stderr, append(os.Environ(), "CGO_ENABLED=0")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", argv, err, &stderr)
	}
	return string(out)
}

// buildWorkers returns the worker built from the first release, and from this tree.
func buildWorkers(t *testing.T) [2]string {
	if exec.Command("git", "-C", root, "cat-file", "-e", firstRelease+"^{commit}").Run() != nil {
		t.Skipf("this test needs git and commit %s, which a shallow clone or a module zip lacks", firstRelease)
	}
	tree, bin := t.TempDir(), t.TempDir()
	run(t, root, "git", "archive", "-o", bin+"/release.tar", firstRelease)
	run(t, tree, "tar", "-xf", bin+"/release.tar")
	OK(t, os.CopyFS(tree+"/worker", os.DirFS("worker")))
	OK(t, os.WriteFile(tree+"/worker/features.go", []byte(`package main
import "github.com/sandbind/sandbind/lifecycle"
func (worker) fillPool(any) error { return nil }
func addFeatures(*lifecycle.Config) {}
func turnOptions() []lifecycle.AcquireOption { return nil }`), 0o644))
	run(t, tree, "go", "build", "-buildvcs=false", "-o", bin+"/release", "./worker")
	run(t, ".", "go", "build", "-buildvcs=false", "-o", bin+"/today", "./worker")
	return [2]string{bin + "/release", bin + "/today"}
}

// turn is one that a worker acknowledged.
type turn struct{ session, token, name, origin, version string }

// checkRuns fails if two of a sandbox's runs overlap, and returns how many there are. Each line has a token, a start, an end and an ID.
func checkRuns(t *testing.T, lines [][]string) int {
	slices.SortFunc(lines, slices.Compare)
	lines = slices.CompactFunc(lines, slices.Equal)
	for i := 1; i < len(lines); i++ {
		if lines[i][0] == lines[i-1][0] && lines[i][1] < lines[i-1][2] {
			t.Errorf("P10: the runs %v and %v overlap", lines[i-1], lines[i])
		}
	}
	return len(lines)
}

// raceAndKill runs four workers at a time, two of each version, and kills each at a random moment.
func raceAndKill(t *testing.T, workers [2]string, dir string, kills int) (turns []turn, runs [][]string) {
	var mu sync.Mutex
	var slots sync.WaitGroup
	for slot := range 4 {
		slots.Go(func() {
			for n := slot; n < kills; n += 4 {
				// What a killed worker had claimed stays so for 30 s, so the workers move on, and come back later.
				cmd := exec.CommandContext(t.Context(), workers[n%2], dir, "work", fmt.Sprint(n), fmt.Sprint(n/8%8))
				var stdout, stderr bytes.Buffer
				cmd.Stdout, cmd.Stderr = &stdout, &stderr
				if err := cmd.Start(); err != nil {
					t.Error(err)
					return
				}
				time.Sleep(2*time.Second + rand.N(2*time.Second))
				_ = cmd.Process.Kill()
				if err := cmd.Wait(); !strings.Contains(fmt.Sprint(err), "killed") {
					t.Errorf("worker %d ended by itself: %v\n%s", n, err, &stderr)
				}
				mu.Lock()
				for line := range strings.Lines(stdout.String()) {
					if f := strings.Fields(line); f[0] == "ran" {
						turns = append(turns, turn{f[1], f[2], f[3], f[4], filepath.Base(cmd.Path)})
					} else if f[0] == "counted" {
						runs = append(runs, f[1:])
					} else {
						t.Errorf("%s: %s", filepath.Base(cmd.Path), line)
					}
				}
				mu.Unlock()
			}
		})
	}
	slots.Wait()
	return turns, runs
}

func TestReleaseAndTodayKeepThePromisesTogether(t *testing.T) {
	t.Parallel()
	workers, dir, kills := buildWorkers(t), t.TempDir(), Scale(16, 200)
	turns, runs := raceAndKill(t, workers, dir, kills)

	kept := map[string][]turn{}
	origins, usedBy := map[string]int{}, map[string]map[string]bool{}
	for _, ran := range turns {
		if strings.HasPrefix(ran.session, "kept") || strings.HasPrefix(ran.session, "seldom") {
			kept[ran.session] = append(kept[ran.session], ran)
		}
		if origins[ran.version+" "+ran.origin]++; usedBy[ran.token] == nil {
			usedBy[ran.token] = map[string]bool{}
		}
		usedBy[ran.token][ran.version] = true
	}
	maps.DeleteFunc(usedBy, func(_ string, versions map[string]bool) bool { return len(versions) < 2 })
	t.Logf("%d kills and %d turns: %v; %d sandboxes served both versions", kills, len(turns), origins, len(usedBy))
	if checkRuns(t, runs) == 0 {
		t.Error("no run was counted")
	}
	if len(usedBy) == 0 {
		t.Fatal("the versions never met, so the run shows nothing")
	}

	for _, worker := range workers {
		printed := run(t, dir, append([]string{worker, dir, "read"}, slices.Collect(maps.Keys(kept))...)...)
		printed = regexp.MustCompile(`(?m)^counted .*\n`).ReplaceAllString(printed, "")
		Equal(t, "sessions read", strings.Count(printed, "\n"), len(kept))
		for line := range strings.Lines(printed) {
			fields := strings.Fields(line)
			session, token, log := fields[0], fields[1], fields[2:]
			for _, ran := range kept[session] {
				Equal(t, "P1: the sandbox of "+session, token, ran.token)
				Equal(t, "P3: turn "+ran.name+" is in its files", slices.Contains(log, ran.name), true)
			}
			Equal(t, "P7: distinct turns in the log", len(slices.Compact(slices.Sorted(slices.Values(log)))), len(log))
		}
	}

	// Only what is on record can be purged. The release also empties the pool, of which it knows nothing.
	run(t, dir, workers[0], dir, "purge")
	Equal(t, "P4: sandboxes leaked", fmt.Sprint(Must(filepath.Glob(dir+"/sandboxes/local-*"))(t)), "[]")
}
