package toolkit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/toolkit/python"
)

// gatherNotices also starts the services that are down. The journal notes what was told only once there is a result.
func (c *call) gatherNotices(ctx context.Context) error {
	// A halt may have cut an earlier try at this short.
	c.result.Notices = nil
	c.after = closing{}
	c.heard = parseHeard(c.before.told)

	if !c.hasBeenTold() {
		c.noticeFiles()
	}
	c.heard.workspace = c.workspaceMark()
	c.noticeUpsets()
	c.noticeKept()
	if c.before.hasServices {
		if err := c.restartServices(ctx); err != nil {
			return err
		}
	}
	if len(c.before.yielded) == 0 {
		return nil
	}
	all, err := process.List(ctx, c.lease)
	if err != nil {
		return err
	}

	for _, s := range all {
		if _, yielded := c.before.yielded[s.Ref]; yielded && s.State == process.Lost && s.Ref != c.args.text("handle") {
			c.notice(
				"The command %.200q was ended before it had finished, as when the sandbox sleeps. Its handle was %s.",
				s.Command,
				s.Ref,
			)
			c.after.noteEnded(s.Ref)
		}
	}
	for handle := range c.before.yielded {
		isCleared := !slices.ContainsFunc(all, func(s process.Status) bool { return s.Ref == handle })
		if isCleared {
			c.after.noteEnded(handle)
		}
	}
	return nil
}

func (c *call) restartServices(ctx context.Context) error {
	services, err := process.StartServices(ctx, c.lease)
	started := slices.ContainsFunc(services, func(s process.Status) bool { return s.StartedNow })
	if err == nil && started {
		_, err = c.journal(ctx, nil, "note_restart")
	}
	if started || c.before.restarted {
		c.notice("The servers had been ended by a sleep or a new sandbox, and have been started again.")
	}
	if err == nil {
		c.noticeBrokenServices(services)
	}
	return err
}

// noticeBrokenServices names the services that cannot be started, once for as long as that lasts.
func (c *call) noticeBrokenServices(services []process.Status) {
	var problems []string
	for _, s := range services {
		if s.Problem != "" {
			problems = append(problems, s.Problem)
		}
	}
	told := c.heard.brokenServices
	c.heard.brokenServices = digest(problems)
	if len(problems) > 0 && c.heard.brokenServices != told {
		c.notice("Some servers were passed over: %s.", strings.Join(problems, "; "))
	}
}

// workspaceMark is what the journal notes once the model has heard where its files came from. It changes when a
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
		// This sandbox's journal does not know whether the model heard of that.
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

const elseIsGone = "Running commands, and whatever was installed outside the workspace, did not come along."

func (c *call) noticeVariables(r *python.Restart) {
	if r == nil {
		return
	}
	told := "Python has started again."
	if len(r.Restored) > 0 {
		told += " These variables came back: " + cut(strings.Join(r.Restored, ", "), 1000) + "."
	}
	if r.Stale {
		told += " The last save had not finished, so they are as they were some cells earlier."
	}
	var missing []string
	for _, name := range slices.Sorted(maps.Keys(r.Missing)) {
		missing = append(missing, fmt.Sprintf("%s, as %s", name, r.Missing[name]))
	}
	if len(missing) > 0 {
		told += " These did not: " + strings.Join(missing, "; ") + "."
	}
	told = cutPrinted(told, maxNotice)
	// An earlier try at this call may have left it in the journal.
	if !slices.ContainsFunc(c.before.notices, func(kept keptNotice) bool { return kept.text == told }) {
		c.notice("%s", told)
		c.unkept = append(c.unkept, told) // Python says it only once.
	}
}
