package sandbind

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace"
)

// Notice is something that the user should know about their sandbox. The model gets its own in the tools' results.
type Notice struct {
	Kind NoticeKind `json:"kind"`
	// Text is a sentence or two in English. It may name a file, so show it as text.
	Text string `json:"text"`
}

// NoticeKind is what a notice is about. Later releases may add kinds.
type NoticeKind string

// The kinds of notice.
const (
	// NoticeLost means that the sandbox was lost, with any work since its last checkpoint.
	NoticeLost NoticeKind = "lost"
	// NoticeRestarted means that the files are there, and that programs and packages outside them are not.
	NoticeRestarted NoticeKind = "restarted"
	// NoticeHalted means that the provider stopped the sandbox for what it did, such as filling its disk.
	NoticeHalted NoticeKind = "halted"
	// NoticeCut means that an earlier message's server died while it ran.
	NoticeCut NoticeKind = "cut"
	// NoticeInput means that one of [Config.Inputs] could not be brought up to date.
	NoticeInput NoticeKind = "input"
	// NoticeUnsaved means that a checkpoint lacks some files, or could not be taken.
	NoticeUnsaved NoticeKind = "unsaved"
)

// Notices returns the turn's notices so far. There are none until it has needed its sandbox. After [Client.Turn] has
// returned, they include those of the last save.
func (t *Turn) Notices() []Notice {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.notices)
}

func (t *Turn) notice(kind NoticeKind, text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if notice := (Notice{Kind: kind, Text: text}); !slices.Contains(t.notices, notice) {
		t.notices = append(t.notices, notice)
	}
}

const onlyFilesKept = "Its files are kept. Running programs ended, and packages may need installing again."

// noticeOrigin tells the first turn on a new sandbox what became of the last.
func (t *Turn) noticeOrigin(lease *lifecycle.Lease) {
	predecessor, hasPredecessor := lease.Predecessor()
	// The turn that was told may have died before it could tell the user.
	mayBeUntold := lease.PreviousTurnCut() && time.Since(predecessor.At) < 10*time.Minute
	if !hasPredecessor || !isNew(lease) && !mayBeUntold {
		return
	}
	restoration, isRestored := lease.Restoration()
	savedAt := lease.RestoredAt().UTC().Format(time.DateTime) + " UTC"
	switch reason := predecessor.Reason; {
	case reason == binding.ReasonLost && isRestored:
		t.notice(NoticeLost, "The sandbox was lost, and has been replaced. Its files are as they were at "+savedAt+".")
	case reason == binding.ReasonLost:
		t.notice(NoticeLost, "The sandbox was lost before it had been saved, and has been replaced by an empty one.")
	case reason == binding.ReasonExpired && isRestored:
		t.notice(NoticeRestarted, "The sandbox had expired, and has been made again. "+onlyFilesKept)
	case reason == binding.ReasonExpired:
		t.notice(NoticeLost, "The sandbox had expired, and its files are gone.")
	}
	if len(restoration.Damaged) > 0 {
		t.notice(NoticeLost, "The latest checkpoint was damaged, so the files are as they were at "+savedAt+".")
	}
	if names := describeOmitted(restoration.Omitted); names != "" {
		t.notice(NoticeLost, "These files had not been saved, and are missing: "+names+".")
	}
}

// noticeUpsets tells of a halt or a reset since the session's last turn, or during this one.
func (t *Turn) noticeUpsets(lease *lifecycle.Lease) {
	if halt, ok := lease.LastHalt(); ok && halt.At.After(t.lastTurnAt) {
		t.notice(NoticeHalted, "The sandbox was stopped because "+halt.Cause+". Its files are kept.")
	}
	if lease.ResetAt().After(t.lastTurnAt) {
		t.notice(NoticeRestarted, "The sandbox started afresh. "+onlyFilesKept)
	}
}

func (t *Turn) noticeOmitted(saved workspace.Backup) {
	if names := describeOmitted(saved.Omitted()); names != "" {
		t.notice(NoticeUnsaved, "These files could not be saved, and would be lost with the sandbox: "+names+".")
	}
}

// describeOmitted names the first few files that a backup lacks. A socket is no loss, and a file that was changing is
// saved as it was read.
func describeOmitted(omitted []workspace.Omission) string {
	const maxNamed = 5
	var names []string
	for _, omission := range omitted {
		if omission.Reason != workspace.OmitSpecial && omission.Reason != workspace.OmitChanging {
			names = append(names, fmt.Sprintf("%.200q (%s)", omission.Path, omission.Reason))
		}
	}
	if len(names) > maxNamed {
		names = append(names[:maxNamed], fmt.Sprintf("and %d more", len(names)-maxNamed))
	}
	return strings.Join(names, ", ")
}
