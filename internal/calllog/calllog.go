// Package calllog keeps a session's recent tool calls beside its checkpoints, where an operator can read them without
// waking its sandbox, and the sandbox's code cannot change them.
//
// Each turn has one object, calls/MILLISECONDS-NONCE-VERSION.json, which is a JSON array of [Call]. A storage need not
// be able to overwrite, so a turn that has more to tell writes a higher version, and then deletes the last.
package calllog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/folders"
)

const (
	// keepTurns and keepCalls are how many of a session's turns are kept, and how many calls of each.
	keepTurns = 50
	keepCalls = 200
	maxObject = 16 << 20
)

// Call is a stored format.
type Call struct {
	Message string `json:"message,omitempty"`
	Tool    string `json:"tool"`
	// Input is the start of its command, its code or its other arguments, and Output the end of its result.
	Input   string    `json:"input"`
	Output  string    `json:"output,omitempty"`
	BeganAt time.Time `json:"began_at"`
	EndedAt time.Time `json:"ended_at,omitzero"`
	Outcome Outcome   `json:"outcome"`
	// ExitCode is set for the outcome Exited.
	ExitCode int `json:"exit_code,omitempty"`
}

// Outcome is how a call ended.
type Outcome string

// The outcomes.
const (
	// Unfinished means that it is running, or that its replica died.
	Unfinished Outcome = "unfinished"
	OK         Outcome = "ok"
	// Exited means that its command ended with a code other than zero.
	Exited Outcome = "exit"
	// Yielded means that its command went on after the call.
	Yielded Outcome = "yielded"
	// Mistake is an error that the model can mend, and Failed one of the host's.
	Mistake Outcome = "error"
	Failed  Outcome = "failed"
	Stopped Outcome = "stopped"
	// Remembered means that it had run in an earlier try.
	Remembered Outcome = "remembered"
)

// Storage is workspace.Storage.
type Storage interface {
	Put(ctx context.Context, name string, r io.Reader) error
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	List(ctx context.Context, prefix string) ([]string, error)
	Delete(ctx context.Context, name string) error
}

func folderOf(key binding.Key) string { return folders.Session(key) + "calls/" }

var objectName = regexp.MustCompile(`/calls/((\d{13})-[0-9a-f]{8})-\d{6}\.json$`)

// BeganAt returns when the turn began whose calls an object has. ok is false for any other object.
func BeganAt(name string) (_ time.Time, ok bool) {
	match := objectName.FindStringSubmatch(name)
	if match == nil {
		return time.Time{}, false
	}
	milliseconds, _ := strconv.ParseInt(match[2], 10, 64) // It has 13 digits.
	return time.UnixMilli(milliseconds), true
}

// list returns the latest object of each of the latest turns, newest first, and then all others.
func list(ctx context.Context, storage Storage, key binding.Key) (current, surplus []string, _ error) {
	names, err := storage.List(ctx, folderOf(key))
	if err != nil {
		return nil, nil, err
	}
	slices.Sort(names)
	var lastTurn string
	for _, name := range slices.Backward(names) {
		match := objectName.FindStringSubmatch(name)
		switch {
		case match == nil:
			continue
		case match[1] != lastTurn && len(current) < keepTurns:
			current = append(current, name)
		default:
			surplus = append(surplus, name)
		}
		lastTurn = match[1]
	}
	return current, surplus, nil
}

// Read returns up to limit of a session's latest calls, oldest first.
func Read(ctx context.Context, storage Storage, key binding.Key, limit int) (calls []Call, err error) {
	for range 3 {
		calls, err = readOnce(ctx, storage, key, limit)
		if !errors.Is(err, fs.ErrNotExist) { // Otherwise a turn has just written its next version.
			break
		}
	}
	return calls, err
}

func readOnce(ctx context.Context, storage Storage, key binding.Key, limit int) (all []Call, _ error) {
	names, _, err := list(ctx, storage, key)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if len(all) >= limit {
			break
		}
		calls, err := readObject(ctx, storage, name)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", name, err)
		}
		all = append(calls, all...)
	}
	slices.SortStableFunc(all, func(a, b Call) int { return a.BeganAt.Compare(b.BeganAt) })
	return all[max(0, len(all)-limit):], nil
}

func readObject(ctx context.Context, storage Storage, name string) (calls []Call, _ error) {
	object, err := storage.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	err = json.NewDecoder(io.LimitReader(object, maxObject)).Decode(&calls)
	return calls, err
}
