package repo

import (
	"strconv"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestWhichBackupsExpire(t *testing.T) {
	now, old := time.Now(), time.Now().Add(-2*publishDeadline)
	for name, c := range map[string]struct {
		retention Retention
		backups   []Backup // newest first
		want      string   // the positions of those that expire
	}{
		"three are kept by default": {Retention{}, make([]Backup, 5), "34"},
		"each kind is counted apart": {
			Retention{Keep: 1, KeepLabelled: 1},
			[]Backup{{}, {Retained: true}, {Label: "a"}, {}, {Retained: true}, {Label: "b"}},
			"345",
		},
		"a discarded one's label does not keep it": {
			Retention{Keep: 1}, []Backup{{}, {Label: "a"}, {Label: "b", Discarded: true}}, "2",
		},
		"a label does not outlast MaxAge": {
			Retention{MaxAge: time.Hour}, []Backup{{SavedAt: now}, {SavedAt: old, Label: "a"}}, "1",
		},
		"a provisional one waits for its sandbox's own, or for the deadline": {
			Retention{},
			[]Backup{
				{Token: "a"},
				{Token: "a", SavedAt: now, provisional: true},
				{Token: "b", SavedAt: now, provisional: true},
				{Token: "c", SavedAt: old, provisional: true},
			},
			"13",
		},
	} {
		for i := range c.backups {
			c.backups[i].ID = strconv.Itoa(i)
		}
		got := ""
		for _, backup := range c.retention.expired(c.backups) {
			got += backup.ID
		}
		Equal(t, name, got, c.want)
	}
}
