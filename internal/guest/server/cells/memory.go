//go:build linux

package cells

import (
	"encoding/json"
	"sync"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
)

// memory is what one Python of a sandbox leaves to the next, outside the workspace. It is safe for concurrent use.
type memory struct {
	file string

	mu   sync.Mutex
	kept remembered
}

type remembered struct {
	// HasRun means that a cell has finished, so there should be variables.
	HasRun bool `json:"has_run"`
	// Untold is what came back at the last start, until a receipt has its ID.
	Untold   json.RawMessage `json:"untold"`
	UntoldID string          `json:"untold_id,omitempty"`
}

func openMemory(file string) *memory {
	m := &memory{file: file}
	if disk.ReadJSON(file, 2*maxReport, &m.kept) != nil {
		m.kept = remembered{}
	}
	return m
}

func (m *memory) get() remembered {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.kept
}

func (m *memory) noteRun() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.kept.HasRun {
		m.kept.HasRun = true
		disk.Keep(m.file, m.kept)
	}
}

// noteStart takes a worker's report, which includes any that was untold.
func (m *memory) noteStart(report json.RawMessage) {
	if len(report) == 0 || string(report) == "null" {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kept.Untold = report
	m.kept.UntoldID = disk.RandomName()
	disk.Keep(m.file, m.kept)
}

func (m *memory) acknowledge(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if id != "" && id == m.kept.UntoldID {
		m.kept.Untold = nil
		m.kept.UntoldID = ""
		disk.Keep(m.file, m.kept)
	}
}
