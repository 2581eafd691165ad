package toolkit

import (
	"fmt"
)

// heard is what the model has been told of its sandbox. The guest keeps it as one line.
type heard struct {
	// workspace is a workspaceMark.
	workspace string
	// haltedAt and resetAt are those of the last halt and the last reset, in milliseconds.
	haltedAt, resetAt int64
	// brokenServices is a digest of why some services cannot be started.
	brokenServices string
}

func parseHeard(line string) heard {
	var h heard
	// What is missing stays zero.
	_, _ = fmt.Sscan(line[:min(len(line), 256)], &h.workspace, &h.haltedAt, &h.resetAt, &h.brokenServices)
	return h
}

func (h heard) String() string {
	return fmt.Sprintf("%s %d %d %s", h.workspace, h.haltedAt, h.resetAt, h.brokenServices)
}

// noticeUpsets tells of a halt and of a reset, once each. Either can come in the middle of a call.
func (c *call) noticeUpsets() {
	if halt, ok := c.lease.LastHalt(); ok && halt.At.UnixMilli() != c.heard.haltedAt {
		c.heard.haltedAt = halt.At.UnixMilli()
		c.notice(
			"The sandbox was stopped at %s because %s. Its running commands ended, and the workspace's files are kept.",
			formatTime(halt.At),
			halt.Cause,
		)
	}
	if resetAt := c.lease.ResetAt(); !resetAt.IsZero() && resetAt.UnixMilli() != c.heard.resetAt {
		c.heard.resetAt = resetAt.UnixMilli()
		c.notice("The sandbox started afresh with the workspace's files. Running commands are gone, " +
			"and so is whatever was installed or written outside the workspace, as in /tmp.")
	}
}
