package toolkit

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/lifecycle"
)

// gatherNotices puts into the result what the model has yet to hear, and into the receipt that it has.
func (c *call) gatherNotices() {
	news := c.outcome.News
	c.heard = parseHeard(news.Heard)
	if !c.hasBeenTold() {
		c.noticeFiles()
	}
	c.heard.workspace = c.workspaceMark()
	c.noticeUpsets()
	for _, kept := range firstOf(news.Notices, wire.MaxNotices) {
		c.notice("%s", kept.Text)
		c.receipt.NoticeIDs = append(c.receipt.NoticeIDs, kept.ID)
	}
	c.noticeBrokenServices(news.BrokenServices)
	for _, lost := range firstOf(news.Lost, wire.MaxNotices) {
		if slices.Contains(c.receipt.Ended, lost.Name) {
			continue // The result itself says so.
		}
		c.notice(
			"The command %.200q %s. Its handle was %s.",
			lost.Command,
			lostCommand,
			guest.FormatRef(c.lease, lost.Ref),
		)
		c.receipt.Ended = append(c.receipt.Ended, lost.Name)
	}
	c.noticePython()
	for _, repeated := range firstOf(news.Repeated, 4*wire.MaxNotices) {
		if !slices.Contains(c.result.Notices, repeated) {
			c.notice("%s", repeated)
		}
	}
}

func firstOf[T any](all []T, limit int) []T { return all[:min(len(all), limit)] }

// noticeBrokenServices names the services that cannot be started, once for as long as that lasts.
func (c *call) noticeBrokenServices(problems []string) {
	told := c.heard.brokenServices
	c.heard.brokenServices = ""
	if len(problems) > 0 {
		c.heard.brokenServices = digest(problems)
	}
	c.heardChanged = c.heard.brokenServices != told
	if len(problems) > 0 && c.heardChanged {
		c.notice("Some servers were passed over: %s.", strings.Join(problems, "; "))
	}
}

// workspaceMark is what the guest notes once the model has heard where its files came from. It changes when a
// sandbox becomes current again.
func (c *call) workspaceMark() string {
	if predecessor, ok := c.lease.Predecessor(); ok {
		return fmt.Sprint(c.lease.Token(), ".", predecessor.At.UnixMilli())
	}
	return string(c.lease.Token())
}

func (c *call) hasBeenTold() bool {
	if _, ok := c.lease.Predecessor(); ok {
		return c.heard.workspace == c.workspaceMark()
	}
	return strings.HasPrefix(c.heard.workspace, c.workspaceMark())
}

// describePredecessor says how the session came to have its sandbox.
func describePredecessor(predecessor binding.Predecessor) string {
	at := formatTime(predecessor.At)
	switch predecessor.Reason {
	case "":
		return "This is a new sandbox."
	case binding.ReasonLost:
		return "The sandbox was lost and has been replaced."
	case binding.ReasonExpired:
		return "The earlier sandbox expired at " + at + ", after going unused, and this is a new one."
	case binding.ReasonTurnEnded:
		return "The earlier sandbox ended with its turn, and this is a new one."
	case binding.ReasonTurnFailed:
		return "The earlier sandbox was set aside after its turn failed, and this is a new one."
	case binding.ReasonRebuilt:
		return "The sandbox was rebuilt at " + at + "."
	case binding.ReasonMoved:
		return "The workspace was moved to a new sandbox at " + at + ", with its files."
	case binding.ReasonRewound:
		return "The workspace was rewound at " + at + "."
	case binding.ReasonUndone, binding.ReasonSuperseded:
		return "The session went back to an earlier sandbox at " + at + "."
	}
	return "The earlier sandbox was removed at " + at + ", and this is a new one."
}

func formatTime(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }

func (c *call) noticeFiles() {
	predecessor, ok := c.lease.Predecessor()
	// as release 0.2 recorded it
	if loss, lost := c.lease.LastLoss(); !ok && lost && loss.ReplacedBy == c.lease.Token() {
		predecessor.Reason = binding.ReasonLost
	}
	happened := describePredecessor(predecessor)
	reason := predecessor.Reason
	saved := formatTime(c.lease.RestoredAt())
	switch restored := !c.lease.RestoredAt().IsZero(); {
	case reason == binding.ReasonUndone || reason == binding.ReasonSuperseded:
		c.notice(
			"%s Its files are as it left them. What was done since in another sandbox is not here, "+
				"and its running commands have ended.",
			happened,
		)
		return
	case reason == binding.ReasonMoved && predecessor.EarlierReason != "":
		// This sandbox's guest does not know whether the model heard of that.
		earlier := binding.Predecessor{Reason: predecessor.EarlierReason, At: predecessor.EarlierAt}
		c.notice(
			"%s After that, the workspace was moved at %s, with the files that it then had: "+
				"check before you rely on older ones. %s",
			describePredecessor(earlier),
			formatTime(predecessor.At),
			elseIsGone,
		)
	case reason == binding.ReasonMoved:
		c.notice("%s %s", happened, elseIsGone)
	case reason == binding.ReasonLost && restored:
		c.notice(
			"%s The workspace's files are as they were saved at %s, and later changes are gone. %s",
			happened,
			saved,
			elseIsGone,
		)
	case restored && reason == "": // A fork's checkpoint has the time of the fork, and not that of its files.
		c.notice("%s The workspace has the files of the checkpoint that this conversation goes on from. %s",
			happened, elseIsGone)
	case restored:
		c.notice("%s The workspace's files are as they were at %s. %s", happened, saved, elseIsGone)
	case reason == binding.ReasonRewound:
		c.notice("%s Later changes to its files are gone. %s", happened, elseIsGone)
	case reason != "":
		c.notice("%s All earlier files, variables and running commands are gone.", happened)
	}
	c.noticeOmissions()
}

// omitChanging is workspace.OmitChanging. The backup has what was read of such a file.
const omitChanging lifecycle.OmissionReason = "changing"

func (c *call) noticeOmissions() {
	restoration, _ := c.lease.Restoration()
	var missing, changing []string
	for _, omission := range restoration.Omitted {
		if omission.Reason == omitChanging {
			changing = append(changing, omission.Path)
		} else {
			missing = append(missing, omission.Path)
		}
	}
	if len(missing) > 0 {
		c.notice("These files could not be saved, and are missing: %q.", missing)
	}
	if len(changing) > 0 {
		c.notice("These files were being written while they were saved, so check that they are whole: %q.", changing)
	}
	if unlisted := restoration.OmittedCount - len(restoration.Omitted); unlisted > 0 {
		c.notice("Another %d files were not saved, or may not be whole.", unlisted)
	}
}

const elseIsGone = "Running commands, the shell's variables, and whatever was installed outside the workspace " +
	"did not come along."
