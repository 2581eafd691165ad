//go:build linux

package calls

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// folderFile travels with the workspace. Otherwise a command after a restore would run in the wrong folder.
const folderFile = "shell-folder"

// Left is what a shell's command has left.
type Left struct {
	Command string `json:"command"`
	Folder  string `json:"folder"`
	// Env is empty if a variable was too large to be handed to any program.
	Env proc.Env `json:"env"`
}

// shellState is what one shell's command leaves to the next. There is no lasting shell, which could die.
type shellState struct {
	workspace, file string

	mu sync.Mutex
	// folder is "" for the workspace, and is relative if it is within that.
	folder       string
	isFolderRead bool
	exports      exports
	latest       latestCommand
}

// latestCommand is the only one whose state is carried over. An older one that ends late would undo its work.
type latestCommand struct {
	name string
	// origin is nil once its state has been taken.
	origin    *origin
	uncarried []string
	dropped   []string
}

func openShellState(workspace, file string) *shellState {
	s := &shellState{workspace: workspace, file: file}
	if disk.ReadJSON(file, 8*maxCarried, &s.exports) != nil {
		s.exports = exports{}
	}
	return s
}

// begin returns a command's folder and variables.
func (s *shellState) begin(name string, o origin) (string, proc.Env, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readFolder()
	folder := s.folder
	if !path.IsAbs(folder) {
		folder = path.Join(s.workspace, folder)
	}
	if s.folder != "" && !proc.CanEnter(folder) {
		gone := s.folder
		s.setFolder("")
		return "", nil, refuse(
			"The command did not run, since the shell's folder, %.200q, is gone. The next starts in the workspace.",
			gone,
		)
	}
	env, dropped := s.exports.apply(o)
	s.latest = latestCommand{name: name, origin: &o, dropped: dropped}
	return folder, env, nil
}

func (s *shellState) carry(left Left) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if left.Command != s.latest.name || s.latest.origin == nil {
		return
	}
	folder := left.Folder
	if rel, isInside := strings.CutPrefix(folder+"/", strings.TrimSuffix(s.workspace, "/")+"/"); isInside {
		folder = strings.TrimSuffix(rel, "/")
	}
	s.setFolder(folder)

	began := *s.latest.origin
	s.latest.origin = nil
	if len(left.Env) == 0 {
		s.latest.uncarried = []string{"all that this command exported"}
		return
	}
	changed, uncarried := s.exports.after(began, left.Env)
	s.latest.uncarried = uncarried
	if !maps.Equal(changed.Set, s.exports.Set) || !slices.Equal(changed.Unset, s.exports.Unset) {
		s.exports = changed
		disk.Keep(s.file, changed)
	}
}

// readFolder waits for the first use, since a guest can start before the workspace is restored.
func (s *shellState) readFolder() {
	if s.isFolderRead {
		return
	}
	folder, _ := disk.Read(disk.Travelling(s.workspace, folderFile), 4096) // Usually there is none.
	s.folder = string(folder)
	s.isFolderRead = true
}

func (s *shellState) setFolder(folder string) {
	if folder == s.folder {
		return
	}
	s.folder = folder
	if folder == "" || disk.WriteTravelling(s.workspace, folderFile, []byte(folder)) != nil {
		_ = os.Remove(disk.Travelling(s.workspace, folderFile)) // An older one would mislead.
	}
}

// describe adds the next command's folder, and the exports that have not carried over.
func (s *shellState) describe(c *wire.Command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readFolder()
	c.Folder = s.folder
	if c.Status.Name == s.latest.name {
		c.Uncarried = s.latest.uncarried
		c.Dropped = s.latest.dropped
	}
}
