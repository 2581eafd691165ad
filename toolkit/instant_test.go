package toolkit_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/workspace"
)

// transfers moves money between random accounts without end, so that their sum never changes.
const transfers = `import os, random, sqlite3, sys
db = sqlite3.connect(sys.argv[1] + '.db')
db.execute('pragma journal_mode = ' + sys.argv[1])
db.execute('pragma synchronous = off')
with db:
    db.execute('create table if not exists accounts (id integer primary key, money, padding)')
    db.executemany('insert or ignore into accounts values (?, 100, ?)', ((i, os.urandom(1000)) for i in range(3000)))
print('ready', flush=True)
while True:
    with db:
        for change in (1, -1) * 20:
            db.execute('update accounts set money = money + ? where id = ?', (change, random.randrange(3000)))
`

const audit = `import sqlite3
for name in ('delete', 'wal'):
    db = sqlite3.connect(name + '.db')
    print(*db.execute('pragma integrity_check').fetchone(), *db.execute('select sum(money) from accounts').fetchone())
`

func (h *host) startTransfers() {
	h.put("transfers.py", transfers)
	for _, mode := range []string{"delete", "wal"} {
		Must(
			process.Start(h.Context(), h.lease, mode, process.Spec{Args: []string{"python3", "transfers.py", mode}}),
		)(
			h,
		)
		for out, err := range process.Follow(h.Context(), h.lease, mode, 0) {
			OK(h, err)
			Contains(h, string(out.Data), "ready")
			break
		}
	}
}

func (h *host) wantSoundDatabases() {
	h.Helper()
	out := Must(h.lease.Run(h.Context(), "python3", "-c", audit))(h)
	Equal(h, "the databases", out.Stdout+out.Stderr, "ok 300000\nok 300000\n")
}

func TestADatabaseThatIsBeingWrittenIsSavedSound(t *testing.T) {
	on(t, append(testproviders.Extra("docker"), "local"), toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		ctx := h.Context()
		h.startTransfers()
		h.backups.Keep = 10
		var saves []workspace.Backup
		for _, incremental := range []bool{false, true, true} {
			h.backups.Incremental = incremental
			saves = append(saves, Must(h.backups.Save(ctx, h.lease))(h))
			Equal(h, "what was left out", fmt.Sprint(saves[len(saves)-1].Omitted()), "[]")
		}
		Equal(h, "backups", len(Must(h.backups.List(ctx, chat))(h)), len(saves))
		Equal(h, "processes left stopped", strings.Contains(h.shell("ps -e -o stat=").Text, "T"), false)

		h.nextTurn(func() { OK(h, h.Move(ctx, chat, "", workspace.Transfer)) })
		h.wantSoundDatabases()
		for _, save := range saves {
			h.nextTurn(func() { OK(h, h.backups.Rewind(ctx, h.Manager, chat, save.ID, nil)) })
			h.wantSoundDatabases()
		}
	})
}

func TestAPauseEndsByItself(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		Equal(
			h,
			"a command that pauses itself",
			h.shell("/var/tmp/sandbind/guest pause name 1; echo on").Text,
			"on\n[Exit code 0.]",
		)
	})
}

func TestAPauseLastsForItsLastHolderAndCountsAgainstNoLimit(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{YieldAfter: time.Minute, PythonTimeout: 2 * time.Second}, func(h *host) {
		h.python("import os")
		pause := func(name string, limit time.Duration) {
			Must(
				guest.Do(h.Context(), h.lease, wire.PauseAll, wire.Pause{Name: name, Limit: limit}, guest.Options{}),
			)(
				h,
			)
		}
		pause("first", time.Minute)
		pause("second", time.Minute)
		pause("first", 0)
		Contains(h, h.printed("ps -o stat= -C python3"), "T")
		pause("second", 0)

		const code = "os.system('/var/tmp/sandbind/guest pause name 3')"
		Equal(h, "a cell", h.python(code).Text, "0")
		r := h.call("shell", args{"command": "/var/tmp/sandbind/guest pause name 3", "timeout": 2})
		Equal(h, "a command", r.Text, "[Exit code 0.]")
	})
}

// countingStorage counts the backups that are written.
type countingStorage struct {
	workspace.Storage
	puts *int
}

func (s countingStorage) Put(ctx context.Context, name string, content io.Reader) error {
	*s.puts++
	return s.Storage.Put(ctx, name, content)
}

func TestAWriteToWhatIsExcludedCausesNoSecondSave(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{}, func(h *host) {
		h.shell("mkdir logs; head -c 20M /dev/zero >kept")
		Must(process.Start(h.Context(), h.lease, "log", process.Spec{Shell: "while :; do echo >logs/a; done"}))(h)
		var puts int
		backups := workspace.Backups{Storage: countingStorage{workspace.Memory(), &puts}}
		backups.Options.Exclude = []string{"logs"}
		Must(backups.Save(h.Context(), h.lease))(h)
		Equal(h, "archives written", puts, 1)
	})
}
