package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"filippo.io/age"

	"github.com/sandbind/sandbind/workspace"
	"github.com/sandbind/sandbind/workspace/agestorage"
)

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
}

func (c *backupsConfig) validate() error {
	switch {
	case c.Dir == "" || strings.Contains(c.Dir, "://"):
		return errors.New("backups needs dir, a folder on this machine")
	case !variablePattern.MatchString(c.AgeKeyEnv):
		return errors.New("age_key_env must be the name of a variable, in capitals, and not the key itself")
	case c.Keep < 0 || c.KeepLabelled < 0 || c.MaxAgeDays < 0 || c.MaxAgeDays > 100_000:
		return errors.New("keep, keep_labelled and max_age_days cannot be negative, nor the last over 100000")
	}
	return nil
}

var errNoBackups = usageError("the config file has no [backups]: see 'sandbind help config'")

// backups returns those that the config file names. They are pruned by count only if it gives one, since the
// application may keep more than the default.
func (a *app) backups() (workspace.Backups, error) {
	c := a.config.Backups
	if c == nil {
		return workspace.Backups{}, errNoBackups
	}
	b := workspace.Backups{
		Storage: workspace.Folder(c.Dir), Incremental: c.Incremental == nil || *c.Incremental, EraseOnEnd: c.EraseOnEnd,
		Keep: cmp.Or(c.Keep, math.MaxInt), KeepLabelled: c.KeepLabelled, MaxAge: time.Duration(c.MaxAgeDays) * 24 * time.Hour,
		Options: workspace.Options{Root: c.Root, Include: c.Include, Exclude: c.Exclude},
	}
	keys, err := secret(c.AgeKeyEnv)
	if keys == "" {
		return b, err
	}
	// The library's errors may quote a part of the key.
	identities, err := age.ParseIdentities(strings.NewReader(strings.TrimSpace(keys)))
	if err != nil {
		return b, fmt.Errorf("the variable %s does not hold age keys, one to a line, as age-keygen writes them", c.AgeKeyEnv)
	}
	var recipients []age.Recipient
	switch first := identities[0].(type) {
	case *age.X25519Identity:
		recipients = append(recipients, first.Recipient())
	case *age.HybridIdentity:
		recipients = append(recipients, first.Recipient())
	}
	b.Storage = agestorage.New(b.Storage, recipients, identities)
	return b, nil
}

// warnOfOmissions tells the user what a backup or a copy lacks.
func (a *app) warnOfOmissions(omitted []workspace.Omission, count int) {
	omitted = omitted[:min(len(omitted), 20)]
	for _, omission := range omitted {
		verb := "left out"
		if omission.Reason == workspace.OmitChanging {
			verb = "not copied whole"
		}
		fmt.Fprintf(a.stderr, "sandbind: %s (%s): %s\n", verb, printable(string(omission.Reason)), printable(omission.Path))
	}
	if count > len(omitted) {
		fmt.Fprintf(a.stderr, "sandbind: and %d more\n", count-len(omitted))
	}
}
