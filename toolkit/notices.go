package toolkit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/toolkit/python"
)

// gatherNotices also starts the services that are down. The journal notes what was told only once there is a result.
func (c *call) gatherNotices(ctx context.Context) error {
	if c.before.told != string(c.lease.Token()) {
		c.noticeFiles()
	}
	if c.before.hasServices {
		if err := c.restartServices(ctx); err != nil {
			return err
		}
	}
	if len(c.before.yielded) == 0 {
		return nil
	}
	all, err := process.List(ctx, c.lease)
	for _, s := range all {
		if _, yielded := c.before.yielded[s.Ref]; yielded && s.State == process.Lost && s.Ref != c.args.text("handle") {
			c.notice("The command %.200q was ended before it had finished, as when the sandbox sleeps. Its handle was %s.", s.Command, s.Ref)
			c.after.noteEnded(s.Ref)
		}
	}
	for handle := range c.before.yielded {
		if !slices.ContainsFunc(all, func(s process.Status) bool { return s.Ref == handle }) { // its result has been cleared
			c.after.noteEnded(handle)
		}
	}
	return err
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
	return err
}

func (c *call) noticeFiles() {
	loss, lost := c.lease.LastLoss()
	lost = lost && loss.ReplacedBy == c.lease.Token()
	saved := c.lease.RestoredAt().UTC().Format(time.DateTime) + " UTC"
	switch restored := !c.lease.RestoredAt().IsZero(); {
	case lost && restored:
		c.notice("The sandbox was lost and has been replaced. The workspace's files are as they were saved at %s, and later changes are gone. %s", saved, elseIsGone)
	case lost:
		c.notice("The sandbox was lost and has been replaced. All earlier files, variables and running commands are gone.")
	case restored:
		c.notice("This is a new sandbox, with the workspace's files as they were at %s. %s", saved, elseIsGone)
	}
	if restoration, _ := c.lease.Restoration(); restoration.OmittedCount > 0 {
		var paths []string
		for _, omission := range restoration.Omitted {
			paths = append(paths, omission.Path)
		}
		c.notice("Some files could not be saved, and are missing: %d in all, among them %q.", restoration.OmittedCount, paths)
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
	c.notice("%s", told)
}
