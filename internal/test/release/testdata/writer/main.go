// Command writer leaves a deployment in the working directory. write.sh builds it with the code of release 0.2.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"filippo.io/age"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/storecopy"
	"github.com/sandbind/sandbind/toolkit/preview"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/toolkit/python"
	"github.com/sandbind/sandbind/usage"
	"github.com/sandbind/sandbind/workspace"
	"github.com/sandbind/sandbind/workspace/agestorage"
)

const century = 100 * 365 * 24 * time.Hour

const files = `mkdir site empty; echo "héllo from $0" >site/index.html; ln -s site/index.html link
printf 'echo ran' >run; chmod 750 run; ln run hard; touch -d @1700000000.123456789 run
yes line | head -n 600000 >long; truncate -s 5000000 sparse; echo first >draft`

const cell = `import json as j
rows = [1, 2, 3]
same = rows
def double(n): return 2 * n
class Point:
    def __init__(self, x): self.x = x
point = Point(7)`

// facts is what the release itself reported, for the tests to compare with.
type facts struct {
	Sandboxes map[string]string
	Links     map[string]string
	Totals    []usage.Total
	AgeKey    string
}

type deployment struct {
	store    *sqlitestore.Store
	provider *local.Provider
	ledger   *usage.Ledger
	facts
}

var ctx = context.Background()

func main() {
	db := must(sql.Open("sqlite", "ledger.db?_pragma=busy_timeout(5000)"))
	key := must(age.GenerateX25519Identity())
	d := deployment{
		store:    must(sqlitestore.Open(ctx, "store.db", nil)),
		provider: must(local.New(ctx, local.Config{Dir: "sandboxes"})),
		ledger:   usage.New(db),
		facts:    facts{Sandboxes: map[string]string{}, Links: map[string]string{}, AgeKey: key.String()},
	}
	plain := workspace.Folder("backups")
	encrypted := agestorage.New(workspace.Folder("encrypted"), []age.Recipient{key.Recipient()}, []age.Identity{key})
	d.converse("asleep", 28401, workspace.Backups{Storage: plain, Incremental: true})
	d.converse("full", 28402, workspace.Backups{Storage: plain})
	d.converse("checkpoints", 28403, workspace.Backups{Storage: plain, Incremental: true})
	d.converse("encrypted", 28404, workspace.Backups{Storage: encrypted, Incremental: true})
	d.converse("destroyed", 28405, workspace.Backups{Storage: plain, Incremental: true})
	for _, lost := range []string{"full", "checkpoints", "encrypted"} {
		check(d.provider.Delete(ctx, d.Sandboxes[lost]))
	}

	d.Totals = must(d.ledger.Totals(ctx, usage.Query{BySession: true}))
	check(os.WriteFile("facts.json", must(json.MarshalIndent(d.facts, "", "\t")), 0o644))
	export := must(os.Create("export.jsonl"))
	must(storecopy.Export(ctx, export, d.store))
	check(export.Close())
	check(d.store.Close())
	check(db.Close())
}

// converse gives a session files, variables, a service and a link, and then suspends or destroys it.
func (d *deployment) converse(session string, port int, backups workspace.Backups) {
	policy := lifecycle.Policy{DeleteAfter: century}
	cfg := lifecycle.Config{
		Namespace:    "release",
		Environments: []lifecycle.Environment{{Name: "default", Provider: d.provider, Policy: policy}},
	}
	backups.Attach(&cfg)
	d.ledger.Attach(&cfg)
	m := must(lifecycle.New(ctx, d.store, cfg))
	key := binding.Key{Tenant: "acmé", Session: session}
	lease := must(m.Acquire(ctx, key))
	d.Sandboxes[session] = lease.ID()

	must(lease.Run(ctx, "sh", "-ec", files, session))
	if backups.Incremental {
		must(backups.Checkpoint(ctx, lease, "message 1"))
	}
	must(lease.Run(ctx, "sh", "-ec", "echo second >draft"))
	must(python.Run(ctx, lease, python.Cell{Code: cell}))
	server := fmt.Sprint("exec python3 -m http.server -b 127.0.0.1 -d \"$SITE\" ", port)
	spec := process.Spec{Shell: server, Env: map[string]string{"SITE": "site"}, Service: true, Port: port}
	must(process.Start(ctx, lease, "web", spec))
	check(process.WaitForPort(ctx, lease, port))
	keys := [][]byte{[]byte(strings.Repeat("k", 32))}
	previews := must(preview.New(m, preview.Config{URL: "https://previews.example", Keys: keys}))
	d.Links[session] = must(previews.Link(key, port, century))
	lease.Release()

	check(m.Suspend(ctx, key))
	if session == "destroyed" {
		check(m.Destroy(ctx, key))
	}
	time.Sleep(2 * time.Second) // the ledger is written in the background
	check(m.Close(ctx))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
