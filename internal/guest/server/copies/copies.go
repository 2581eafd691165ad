//go:build linux

// Package copies keeps the sandbox's copies of the host's inputs. It follows no link that the sandbox's code has made.
package copies

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// Copies is safe for concurrent use.
type Copies struct {
	// folder has the copies, records what is known of each, and stages what is being sent.
	folder, records, stages string

	mu sync.Mutex
}

// Open takes the guest's first folder.
func Open(state string) *Copies {
	return &Copies{
		folder:  path.Join(state, wire.InputsFolder),
		records: path.Join(state, "input-records"),
		stages:  path.Join(state, "input-stages"),
	}
}

// record is what a copy held when it was last committed.
type record struct {
	Version string `json:"version"`
	Stage   string `json:"stage"`
	// Files has a digest, a space and a stamp, by path.
	Files map[string]string `json:"files"`
}

func (c *Copies) readRecord(name string) (r record, exists bool) {
	if disk.ReadJSON(path.Join(c.records, name), 32<<20, &r) != nil || r.Files == nil {
		return record{Files: map[string]string{}}, false
	}
	return r, true
}

// digests returns the copy's digests by path. One is empty if its file is not as it was committed, or is missing.
func (c *Copies) digests(name string, r record) (digests map[string]string, isUntouched bool) {
	top := path.Join(c.folder, name)
	stamps := scan(top)
	for file := range stamps {
		if r.Files[file] == "" && path.Base(path.Dir(file)) == "__pycache__" { // A skill's script has been run.
			removeFile(top, file)
			delete(stamps, file)
		}
	}
	isUntouched = len(stamps) == len(r.Files)
	digests = make(map[string]string, len(stamps))
	for file := range stamps {
		digests[file] = ""
	}
	for file, kept := range r.Files {
		digest, stamp, _ := strings.Cut(kept, " ")
		if stamp != stamps[file] {
			digest = ""
			isUntouched = false
		}
		digests[file] = digest
	}
	return digests, isUntouched
}

// Check is [wire.CheckInputs].
func (c *Copies) Check(versions map[string]string) wire.InputStates {
	c.mu.Lock()
	defer c.mu.Unlock()
	removeAll(c.stages)
	removeUnlessFolder(c.folder)
	states := wire.InputStates{Inputs: map[string]wire.InputState{}}
	for _, name := range disk.Names(c.folder, 1000) {
		if _, isWanted := versions[name]; !isWanted {
			removeAll(path.Join(c.folder, name))
			if os.Remove(path.Join(c.records, name)) == nil {
				states.Removed = append(states.Removed, name)
			}
		}
	}
	for name, version := range versions {
		r, exists := c.readRecord(name)
		digests, isUntouched := c.digests(name, r)
		switch {
		case !exists || len(digests) > 2*wire.MaxInputEntries:
			removeAll(path.Join(c.folder, name))
			removeAll(path.Join(c.records, name))
		case isUntouched && version != "" && version == r.Version:
			states.Inputs[name] = wire.InputState{IsCurrent: true}
		default:
			states.Inputs[name] = wire.InputState{Sums: wire.SumsOf(digests), IsTouched: !isUntouched}
		}
	}
	return states
}

// List is [wire.ListInput].
func (c *Copies) List(part wire.InputBuckets) map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	r, _ := c.readRecord(part.Name)
	digests, _ := c.digests(part.Name, r)
	maps.DeleteFunc(digests, func(file, _ string) bool { return !slices.Contains(part.Buckets, wire.BucketOf(file)) })
	return digests
}

// Stage is [wire.StageInput].
func (c *Copies) Stage(parts wire.Parts, body []byte) error {
	for _, part := range parts.Parts {
		if err := writeAt(path.Join(c.stages, parts.Stage, part.Path), body[:part.Size], part.Offset); err != nil {
			return explain(err)
		}
		body = body[part.Size:]
	}
	return nil
}

// Drop is [wire.DropStage].
func (c *Copies) Drop(stage string) { removeAll(path.Join(c.stages, stage)) }

// Commit is [wire.CommitInput].
func (c *Copies) Commit(commit wire.Commit) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	r, _ := c.readRecord(commit.Name)
	if r.Stage == commit.Stage {
		return nil
	}
	defer c.Drop(commit.Stage)
	top := path.Join(c.folder, commit.Name)
	for _, file := range commit.Remove {
		removeFile(top, file)
		delete(r.Files, file)
	}
	if err := moveIn(path.Join(c.stages, commit.Stage), top, commit.Staged); err != nil {
		return explain(err)
	}
	for file, digest := range commit.Staged {
		stamp, err := seal(path.Join(top, file), strings.HasPrefix(digest, wire.Executable))
		if err != nil {
			return explain(err)
		}
		r.Files[file] = digest + " " + stamp
	}
	r.Version = commit.Version
	r.Stage = commit.Stage
	return explain(disk.Replace(path.Join(c.records, commit.Name), wire.Encode(r), 0o600))
}

// moveIn moves a whole stage at one stroke if there is no copy yet.
func moveIn(stage, top string, files map[string]string) error {
	if err := errors.Join(os.MkdirAll(stage, 0o755), os.MkdirAll(path.Dir(top), 0o755)); err != nil {
		return err
	}
	if _, err := os.Lstat(top); errors.Is(err, fs.ErrNotExist) {
		return os.Rename(stage, top)
	}
	for file := range files {
		to := path.Join(top, file)
		if info, err := os.Lstat(to); err == nil && info.IsDir() {
			removeAll(to)
		}
		if err := os.MkdirAll(path.Dir(to), 0o755); err != nil {
			return err
		}
		if err := os.Rename(path.Join(stage, file), to); err != nil {
			return err
		}
	}
	return nil
}

func explain(err error) error {
	if disk.IsFull(err) {
		return wire.Errorf(wire.Capacity, "the sandbox's disk is full")
	}
	return err
}
