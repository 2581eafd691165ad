package toolkit_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"image/png"
	"io"
	"os"
	"path/filepath"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/workspace"
)

func TestMain(m *testing.M) {
	Roles(map[string]func([]string) error{"replica": analyseAndStay})
	os.Exit(m.Run())
}

func backupsIn(dir string) workspace.Backups {
	return workspace.Backups{Storage: workspace.Folder(filepath.Join(dir, "backups")), Incremental: true}
}

func manageIn(
	ctx context.Context,
	dir string,
	environments ...lifecycle.Environment,
) (*lifecycle.Manager, io.Closer, error) {
	store, err := sqlitestore.Open(ctx, filepath.Join(dir, "store.db"), nil)
	if err != nil {
		return nil, nil, err
	}
	cfg := lifecycle.Config{Namespace: "test", Environments: environments}
	backupsIn(dir).Attach(&cfg)
	m, err := lifecycle.New(ctx, store, cfg)
	return m, store, err
}

var slowCall = request(
	"slow",
	"python",
	args{
		"code": "print('begun')\nimport os, time\nwhile not os.path.exists('go'): time.sleep(.02)\nsales['units'] += 1",
	},
)

// analyseAndStay is a replica that loads and plots a table, and is killed during its next call.
func analyseAndStay(dir []string) error {
	ctx := context.Background()
	p, err := local.New(ctx, local.Config{Dir: filepath.Join(dir[0], "sandboxes")})
	if err != nil {
		return err
	}
	m, _, err := manageIn(ctx, dir[0], lifecycle.Environment{Name: "local", Provider: p})
	if err != nil {
		return err
	}
	lease, err := m.Acquire(ctx, chat)
	if err != nil {
		return err
	}
	if err := lease.WriteFile(
		ctx,
		"ventes été.csv",
		[]byte("\ufeffregion,units\r\n\"Nord, Est\",3\r\nSüd,4\r\n"),
		0o644,
	); err != nil {
		return err
	}
	kit, _ := toolkit.New(toolkit.Config{})
	r, err := kit.Call(
		ctx,
		lease,
		request(
			"load",
			"python",
			args{"code": "import pandas as pd\nsales = pd.read_csv('ventes été.csv')\nsales.plot.bar(x='region');"},
		),
	)
	if err != nil || len(r.Images) != 1 {
		return errors.Join(err, errors.New(r.Text))
	}
	if _, err := png.Decode(bytes.NewReader(r.Images[0].Data)); err != nil {
		return err
	}
	slowCall.Output = os.Stdout
	_, err = kit.Call(ctx, lease, slowCall)
	return err
}

func TestAnAnalysisOutlivesItsReplicaItsSandboxAndItsProvider(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"pandas", "matplotlib"} {
		if _, err := os.Stat("/usr/lib/python3/dist-packages/" + name); err != nil {
			Missing(t, "Debian's python3-%s is not installed", name)
		}
	}
	NeedBubblewrap(t)
	ctx := t.Context()
	dir := t.TempDir()
	docker := testproviders.New(t, "docker")
	here := testproviders.Local(t, filepath.Join(dir, "sandboxes"), false)
	replica := Child(t, "replica", dir)
	replica.Stderr = os.Stderr
	printed := bufio.NewReader(Must(replica.StdoutPipe())(t))
	OK(t, replica.Start())
	Equal(t, "the replica", Must(printed.ReadString('\n'))(t), "begun\n")
	OK(t, replica.Process.Kill())
	Mentions(t, replica.Wait(), "killed")

	m, store, err := manageIn(
		ctx,
		dir,
		lifecycle.Environment{Name: "docker", Provider: docker},
		lifecycle.Environment{Name: "local", Provider: here},
	)
	OK(t, err)
	defer store.Close()
	defer m.Close(context.Background())
	h := &host{TB: t, Manager: m, kit: Must(toolkit.New(toolkit.Config{}))(t)}
	h.nextTurn(func() {})
	OK(t, h.lease.WriteFile(ctx, "go", nil, 0o644))
	Contains(t, Must(h.kit.Call(ctx, h.lease, slowCall))(t).Text, "begun")
	Must(backupsIn(dir).Checkpoint(ctx, h.lease, "turn"))(t)

	OK(t, here.Delete(ctx, h.lease.ID()))
	Is(t, Err(h.kit.Call(ctx, h.lease, request("", "list_files", nil))), providers.ErrNotFound)
	h.lease.Release()
	h.lease = Must(m.Acquire(ctx, chat, lifecycle.InEnvironment("docker")))(t)
	defer h.lease.Release()
	r := h.python("sales")
	Contains(
		t,
		h.lease.Environment()+r.Text,
		"docker",
		"was lost",
		"came back: os, pd, sales",
		"Nord, Est      4",
		"Süd      5",
	)
	Contains(t, r.Displays[0].HTML, "<table")
}
