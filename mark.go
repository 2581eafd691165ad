package sandbind

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

// ownLabels starts each label that is not a message's ID.
const ownLabels = "sandbind-"

var plainLabel = regexp.MustCompile(`^[ -~]{1,80}$`)

// labelOf returns the label of a message's checkpoint: its ID if that will do, and otherwise a hash of it.
func labelOf(messageID string) (string, error) {
	switch {
	case messageID == "":
		return "", fmt.Errorf("%w: the message's ID is empty", providers.ErrInvalid)
	case plainLabel.MatchString(messageID) && !strings.HasPrefix(messageID, ownLabels):
		return messageID, nil
	}
	return fmt.Sprintf("%s%x", ownLabels, sha256.Sum256([]byte(messageID))), nil
}

// mark is the checkpoint that a rewind to before a message goes to. It is made while the model starts on its answer.
// A nil mark is that of a turn with no message.
type mark struct {
	client *Client
	key    Key
	label  string

	// tried is closed once the first try has set the fields below.
	tried  chan struct{}
	backup workspace.Backup
	// isEarlier means that an earlier try at the message made it, so that it must not move.
	isEarlier bool
	err       error
}

func (c *Client) startMark(ctx context.Context, key Key, label string) *mark {
	if label == "" {
		return nil
	}
	m := &mark{client: c, key: key, label: label, tried: make(chan struct{})}
	go func() {
		defer close(m.tried)
		ctx, cancel := c.work.lasting(ctx)
		defer cancel()
		m.store(ctx)
	}()
	return m
}

func (m *mark) store(ctx context.Context) {
	var isNew bool
	m.backup, isNew, m.err = m.client.cfg.Backups.Mark(ctx, m.client.manager, m.key, m.label)
	m.isEarlier = m.err == nil && !isNew
}

// await returns once the first try is over.
func (m *mark) await(ctx context.Context) error {
	if m == nil {
		return nil
	}
	select {
	case <-m.tried:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// ensure tries again if the first try has failed. A sandbox that has never been saved leaves nothing to mark.
func (m *mark) ensure(ctx context.Context) error {
	if err := m.await(ctx); err != nil || m == nil {
		return err
	}
	if ignore(m.err, workspace.ErrNoBackup) != nil {
		m.store(ctx)
	}
	return ignore(m.err, workspace.ErrNoBackup)
}

// moveTo makes the mark stand for the files as the turn has found them, which saved holds unless it is zero.
func (m *mark) moveTo(ctx context.Context, saved workspace.Backup) error {
	if m.err != nil {
		m.store(ctx)
		return ignore(m.err, workspace.ErrNoBackup)
	}
	if m.isEarlier || saved.Name == "" || saved.SameSave(m.backup) {
		return nil
	}
	m.err = m.client.cfg.Backups.Unmark(ctx, m.key, m.label)
	if m.err == nil {
		m.store(ctx)
	}
	return m.err
}
