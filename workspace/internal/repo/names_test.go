package repo

import (
	"fmt"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/folders"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestABackupsNameCarriesItsDescription(t *testing.T) {
	savedAt := time.UnixMilli(1_700_000_000_123).UTC()
	for name, backup := range map[string]Backup{
		"an archive":         {},
		"a retained archive": {Retained: true},
		"a checkpoint":       {Incremental: true, Label: "msg 1/é", OmittedCount: 2, manifestSize: 300},
		"a provisional one":  {Incremental: true, provisional: true},
	} {
		backup.Token = binding.NewToken()
		backup.SavedAt = savedAt
		backup.sequence = 7
		named := backup.withNewName(folders.Session(testKey))
		backup.Name = named.Name
		backup.ID = named.ID
		Equal(t, name, named, backup)
		Equal(
			t,
			"the folder of "+name,
			fmt.Sprint(sessionFolders([]string{named.Name})),
			"["+folders.Session(testKey)+"]",
		)
		_, isBackup := parseBackup(named.Name + discardedSuffix)
		Equal(t, "whether its mark is a backup", isBackup, false)
	}
}
