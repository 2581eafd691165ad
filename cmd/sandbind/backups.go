package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/workspace"
	"github.com/sandbind/sandbind/workspace/agestorage"
)

// maxAgeDays keeps max_age_days within what a time.Duration holds.
const maxAgeDays = 100_000

// backupsConfig is the config file's [backups].
type backupsConfig struct {
	Dir          string   `toml:"dir"`
	AgeKeyEnv    string   `toml:"age_key_env"`
	Incremental  *bool    `toml:"incremental"` // nil is true
	Keep         int      `toml:"keep"`
	KeepLabelled int      `toml:"keep_labelled"`
	MaxAgeDays   int      `toml:"max_age_days"`
	EraseOnEnd   bool     `toml:"erase_on_end"`
	Root         string   `toml:"root"`
	Include      []string `toml:"include"`
	Exclude      []string `toml:"exclude"`

	// isImplied means that the file has no such section, and these are the backups beside the store.
	isImplied bool
}

func (c *backupsConfig) validate() error {
	switch {
	case c.Dir == "" || strings.Contains(c.Dir, "://"):
		return errors.New("backups needs dir, a folder on this machine")
	case !isVariableName(c.AgeKeyEnv):
		return errors.New("age_key_env must be the name of a variable, in capitals, and not the key itself")
	case min(c.Keep, c.KeepLabelled, c.MaxAgeDays) < 0 || c.MaxAgeDays > maxAgeDays:
		return fmt.Errorf("keep, keep_labelled and max_age_days cannot be negative, nor the last over %d", maxAgeDays)
	}
	return nil
}

// storage returns the folder, encrypted if the config names keys.
func (c *backupsConfig) storage() (workspace.Storage, error) {
	folder := workspace.Folder(c.Dir)
	if c.AgeKeyEnv == "" {
		return folder, nil
	}
	keys, err := secret(c.AgeKeyEnv)
	if err != nil {
		return nil, err
	}
	identities, err := age.ParseIdentities(strings.NewReader(strings.TrimSpace(keys)))
	if err != nil { // it may quote a part of the key
		return nil, fmt.Errorf(
			"the variable %s does not hold age keys, one to a line, as age-keygen writes them", c.AgeKeyEnv)
	}
	var recipients []age.Recipient
	switch first := identities[0].(type) {
	case *age.X25519Identity:
		recipients = append(recipients, first.Recipient())
	case *age.HybridIdentity:
		recipients = append(recipients, first.Recipient())
	}
	return agestorage.New(folder, recipients, identities), nil
}

var errNoBackups = usageError(
	"pass --data with the application's Dir, or add [backups] to the config file: see 'sandbind help config'")

// backups returns those that the config file names. They are pruned by count only if it gives one, since the
// application may keep more than the default.
func (a *app) backups() (workspace.Backups, error) {
	a.findImpliedBackups()
	c := a.config.Backups
	if c == nil {
		return workspace.Backups{}, errNoBackups
	}
	storage, err := c.storage()
	if err != nil {
		return workspace.Backups{}, err
	}
	return workspace.Backups{
		Storage:      storage,
		Incremental:  c.Incremental == nil || *c.Incremental,
		EraseOnEnd:   c.EraseOnEnd,
		Keep:         cmp.Or(c.Keep, math.MaxInt),
		KeepLabelled: c.KeepLabelled,
		MaxAge:       time.Duration(c.MaxAgeDays) * 24 * time.Hour,
		Options:      workspace.Options{Root: c.Root, Include: c.Include, Exclude: c.Exclude, Progress: a.noteTransfer},
	}, nil
}

// withBackups returns a command's RunE.
func (a *app) withBackups(
	run func(ctx context.Context, backups workspace.Backups, args []string) error,
) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		backups, err := a.backups()
		if err != nil {
			return err
		}
		return run(cmd.Context(), backups, args)
	}
}

// warnOfOmissions tells the user what a backup or a copy lacks.
func (a *app) warnOfOmissions(omitted []workspace.Omission) {
	a.warnOfSomeOmissions(omitted, len(omitted))
}

// warnOfSomeOmissions is warnOfOmissions for the first few of a total.
func (a *app) warnOfSomeOmissions(omitted []workspace.Omission, total int) {
	const maxShown = 20
	omitted = omitted[:min(len(omitted), maxShown)]
	for _, omission := range omitted {
		verb := "left out"
		if omission.Reason == workspace.OmitChanging {
			verb = "not copied whole"
		}
		a.warnf("%s (%s): %s", verb, printable(string(omission.Reason)), printable(omission.Path))
	}
	if total > len(omitted) {
		a.warnf("and %d more", total-len(omitted))
	}
}
