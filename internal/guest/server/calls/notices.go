//go:build linux

package calls

import (
	"os"
	"slices"
	"sync"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	noticesFile    = "notices.json"
	maxKeptNotices = 256
)

// notices keeps a host's notices until they have been told. They are in the workspace, so that a notice of an upload
// goes wherever the file does. It is safe for concurrent use.
type notices struct {
	workspace string

	mu sync.Mutex
	// unwritten stands in for the file if isUnwritten is set, as on a full disk.
	unwritten   []wire.Notice
	isUnwritten bool
}

// read goes to the file each time, since a restore may have brought it.
func (n *notices) read() []wire.Notice {
	if n.isUnwritten {
		return slices.Clone(n.unwritten)
	}
	var all []wire.Notice
	if disk.ReadJSON(disk.Travelling(n.workspace, noticesFile), maxNewsFile, &all) != nil {
		return nil
	}
	return all
}

func (n *notices) write(all []wire.Notice) {
	var err error
	if len(all) == 0 {
		err = os.RemoveAll(disk.Travelling(n.workspace, noticesFile))
	} else {
		err = disk.WriteTravelling(n.workspace, noticesFile, wire.Encode(all))
	}
	n.unwritten = all
	n.isUnwritten = err != nil
}

// Notify keeps a notice.
func (n *notices) Notify(notice wire.Notice) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	all := n.read()
	if slices.ContainsFunc(all, func(kept wire.Notice) bool { return kept.ID == notice.ID }) {
		return nil
	}
	if len(all) >= maxKeptNotices {
		return wire.Errorf(wire.Capacity, "the sandbox has %d notices that no call has carried", maxKeptNotices)
	}
	n.write(append(all, notice))
	return nil
}

// due returns as many as one result carries.
func (n *notices) due() []wire.Notice {
	n.mu.Lock()
	defer n.mu.Unlock()
	all := n.read()
	return all[:min(len(all), wire.MaxNotices)]
}

// drop forgets those that have been told.
func (n *notices) drop(ids []string) {
	if len(ids) == 0 {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.write(slices.DeleteFunc(n.read(), func(notice wire.Notice) bool { return slices.Contains(ids, notice.ID) }))
}
