package docker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
)

// removeContainer does to one sandbox what "docker system prune" does to all that sleep.
func removeContainer(t *testing.T, e *testdocker.Engine, id string) {
	t.Helper()
	Must(e.ContainerRemove(t.Context(), id, client.ContainerRemoveOptions{Force: true}))(t)
}

func removeVolume(t *testing.T, e *testdocker.Engine, name string) {
	t.Helper()
	Must(e.VolumeRemove(t.Context(), name, client.VolumeRemoveOptions{}))(t)
}

func TestASandboxOutlastsItsContainer(t *testing.T) {
	t.Parallel()
	e, store, ctx := testdocker.Need(t), memstore.New(), t.Context()
	p := e.Provider()
	const secret = "hunter2-é"
	spec := withSpec(
		providers.Spec{Env: map[string]string{"TOKEN": secret}, Options: docker.Options{Memory: 256 << 20}},
	)
	warm := func(cfg *lifecycle.Config) {
		cfg.Hooks.Warm = func(ctx context.Context, w lifecycle.Warming) error {
			return Err(w.Sandbox.Exec(ctx, providers.Command{Shell: fmt.Sprint("echo ", w.Again, " >>/tmp/warm")}))
		}
	}
	first, _ := turn(t, store, p, "echo kept >file; echo too >/var/tmp/file; touch /tmp/gone", spec, warm)
	id := first.ID()
	for _, name := range []string{id, id + "-tmp"} {
		labels := Must(e.VolumeInspect(ctx, name, client.VolumeInspectOptions{}))(t).Volume.Labels
		Equal(t, "a label has the secret", strings.Contains(fmt.Sprint(labels), "hunter2"), false)
	}

	removeContainer(t, e, id)
	Equal(t, "its state", Must(p.Inspect(ctx, id))(t).State, providers.Suspended)
	lease := Must(manage(t, store, p, spec, warm).Acquire(ctx, chat))(t)
	Equal(
		t,
		"the lease",
		fmt.Sprintln(lease.ID(), lease.Origin(), lease.ResetAt().IsZero()),
		fmt.Sprintln(id, "woken false"),
	)
	const look = "echo $(cat file /var/tmp/file /tmp/warm) $(ls /tmp) $TOKEN"
	Equal(t, "what it has", shell(t, lease, look), "kept too true warm "+secret)
	Equal(
		t,
		"its memory",
		Must(e.ContainerInspect(ctx, id, client.ContainerInspectOptions{}))(t).Container.HostConfig.Memory,
		256<<20,
	)
	Equal(t, "what its user can do to the settings", shell(
		t,
		lease,
		"f=/var/tmp/.sandbind-settings; ls $f; { cat $f || rm -f $f || mv $f /var/tmp/x || echo nothing; } 2>/dev/null",
	),
		"/var/tmp/.sandbind-settings\nnothing")

	removeContainer(t, e, id)
	Equal(t, "after a removal under the lease", shell(t, lease, look), "kept too true warm "+secret)
}

func TestRacingWakesMakeOneContainer(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	spec := providers.Spec{Env: map[string]string{"A": "b"}, Labels: map[string]string{"test": e.Network}}
	s := open(t, e.Provider(), spec)
	removeContainer(t, e, s.ID())
	errs := make([]error, 3)
	var racing sync.WaitGroup
	for i := range errs {
		racing.Go(func() { errs[i] = Err(e.Provider().Connect(t.Context(), s.ID())) })
	}
	racing.Wait()
	OK(t, errors.Join(errs...))
	filters := client.Filters{}.Add("label", "sandbind.id="+s.ID())
	Equal(
		t,
		"containers",
		len(Must(e.ContainerList(t.Context(), client.ContainerListOptions{All: true, Filters: filters}))(t).Items),
		1,
	)
}

func TestAnEmptiedWorkspaceIsNotFilledFromTheImageAgain(t *testing.T) {
	t.Parallel()
	e, ctx := testdocker.Need(t), t.Context()
	p := e.Provider()
	s := open(t, p, providers.Spec{Template: importImageWith(t, e, allOfBusyBox(t), []string{"workspace/starter"})})
	Equal(t, "the first files", shell(t, s, "ls; rm -f starter"), "starter")
	removeContainer(t, e, s.ID())
	Equal(t, "the files afterwards", shell(t, Must(p.Connect(ctx, s.ID()))(t), "ls"), "")
}

func TestAVolumeThatHasGoneIsALoss(t *testing.T) {
	for name, afterwards := range map[string]func(*testing.T, *testdocker.Engine, string){
		"with the other": func(t *testing.T, e *testdocker.Engine, id string) { removeVolume(t, e, id+"-tmp") },
		"alone":          func(*testing.T, *testdocker.Engine, string) {},
		"and was made again": func(t *testing.T, e *testdocker.Engine, id string) {
			Must(e.VolumeCreate(t.Context(), client.VolumeCreateOptions{Name: id}))(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, store, ctx := testdocker.Need(t), memstore.New(), t.Context()
			p := e.Provider()
			first, _ := turn(t, store, p, "echo kept >file")
			removeContainer(t, e, first.ID())
			removeVolume(t, e, first.ID())
			afterwards(t, e, first.ID())

			lease, out := turn(t, store, p, "ls")
			loss, _ := lease.LastLoss()
			Equal(t, "the next turn", string(lease.Origin())+" "+loss.ID+out, "replaced "+first.ID())
			OK(t, manage(t, store, p).Destroy(ctx, chat))
			left := Must(
				e.VolumeList(ctx, client.VolumeListOptions{Filters: client.Filters{}.Add("name", first.ID())}),
			)(t)
			Equal(t, "volumes left", len(left.Items), 0)
		})
	}
}

func TestAVolumeThatGoesDuringAWakeIsNeverAnEmptyWorkspace(t *testing.T) {
	t.Parallel()
	e, ctx := testdocker.Need(t), t.Context()
	id := open(t, e.Provider(), providers.Spec{Labels: map[string]string{"test": e.Network}}).ID()
	removeContainer(t, e, id)
	engine := proxyTo(e)
	var removal atomic.Pointer[error]
	at := newAddress(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if route(r) == "POST /containers/create" {
			removal.Store(new(Err(e.VolumeRemove(ctx, id, client.VolumeRemoveOptions{}))))
		}
		engine.ServeHTTP(w, r)
	}))

	Is(t, Err(at.provider(t).Connect(ctx, id)), providers.ErrNotFound)
	OK(t, *removal.Load())
	Equal(t, "its state", Must(e.Provider().Inspect(ctx, id))(t).State, providers.Lost)
	OK(t, e.Provider().Delete(ctx, id))
	Equal(t, "parts left", partsLeft(t, e), 0)
}

func TestLostSettingsAreTold(t *testing.T) {
	t.Parallel()
	e, store := testdocker.Need(t), memstore.New()
	spec := withSpec(providers.Spec{Env: map[string]string{"A": "b"}})
	first, _ := turn(t, store, e.Provider(), "echo kept >file", spec)
	removeContainer(t, e, first.ID())
	removeVolume(t, e, first.ID()+"-tmp")

	lease := Must(manage(t, store, e.Provider(), spec).Acquire(t.Context(), chat))(t)
	Equal(t, "what it has", shell(t, lease, "touch /var/tmp/new; echo $(cat file) $A"), "kept")
	halt, _ := lease.LastHalt()
	Contains(t, halt.Cause, "lost its environment's variables")

	shell(t, lease, `echo '{"Env": {"A": "planted"}}' >/var/tmp/.sandbind-settings`)
	removeContainer(t, e, first.ID())
	Equal(t, "a variable that its own code wrote", shell(t, lease, "echo $A"), "")
	labels := Must(e.VolumeInspect(t.Context(), first.ID()+"-tmp", client.VolumeInspectOptions{}))(t).Volume.Labels
	Equal(t, "whose the new volume is", labels["sandbind.id"], first.ID())
}

func TestADeleteSaysThatAnotherContainerUsesTheVolume(t *testing.T) {
	t.Parallel()
	e, ctx := testdocker.Need(t), t.Context()
	id := Must(e.Provider().Create(ctx, providers.Spec{}))(t).ID
	Must(e.ContainerCreate(ctx, client.ContainerCreateOptions{
		Name:       e.Network,
		Config:     &container.Config{Image: testdocker.Image, Cmd: []string{"true"}},
		HostConfig: &container.HostConfig{NetworkMode: "none", Binds: []string{id + ":/backup:ro"}},
	}))(t)
	Mentions(t, e.Provider().Delete(ctx, id), "use")
}

func TestReconcileFindsAStrayThatIsOnlyAVolume(t *testing.T) {
	t.Parallel()
	e, ctx := testdocker.Need(t), t.Context()
	m := manage(t, memstore.New(), e.Provider(), withSpec(providers.Spec{Labels: map[string]string{"test": e.Network}}),
		func(cfg *lifecycle.Config) { cfg.Namespace = e.Network })
	lease := Must(m.Acquire(ctx, chat))(t)
	lease.Release()
	OK(t, m.Forget(ctx, chat, ""))
	removeContainer(t, e, lease.ID())

	findings := Must(m.Reconcile(ctx, "default"))(t)
	Equal(t, "findings", len(findings), 1)
	Equal(
		t,
		"the finding",
		fmt.Sprintln(findings[0].Kind, findings[0].ID, findings[0].Key),
		fmt.Sprintln("stray", lease.ID(), chat),
	)
	OK(t, m.DeleteStray(ctx, "default", lease.ID()))
	Equal(t, "parts left", partsLeft(t, e), 0)
}

// Users keep these containers, which have no volume, so they must work in every release.
func TestAContainerOfTheFirstFormat(t *testing.T) {
	t.Parallel()
	e, ctx := testdocker.Need(t), t.Context()
	p := e.Provider()
	id := Must(e.ContainerCreate(ctx, client.ContainerCreateOptions{
		Name: e.Network,
		Config: &container.Config{
			Image: testdocker.Image,
			Labels: map[string]string{
				"sandbind":           "true",
				"sandbind.user":      "1000:1000",
				"sandbind.spec.test": e.Network,
			},
			Env:        []string{`SANDBIND_SPEC_ENV={"A":"b"}`},
			Entrypoint: []string{"/bin/sh", "-c", "sleep 3600 & wait"},
			User:       "65531:65531",
		},
		HostConfig: &container.HostConfig{NetworkMode: "none", Init: new(true), CapDrop: []string{"ALL"}},
	}))(t).ID
	shell(t, Must(p.Connect(ctx, id))(t), "echo kept >file")
	for info, err := range p.List(ctx, map[string]string{"test": e.Network}) {
		OK(t, err)
		Equal(t, "what is listed", fmt.Sprintln(info.ID, info.State), fmt.Sprintln(id, "running"))
	}

	OK(t, p.Suspend(ctx, id))
	if e.IsGVisor() {
		Equal(t, "its state without its files", Must(p.Inspect(ctx, id))(t).State, providers.Lost)
		Is(t, Err(p.Connect(ctx, id)), providers.ErrNotFound)
	} else {
		Equal(t, "after a sleep", shell(t, Must(p.Connect(ctx, id))(t), "echo $(cat file) $A"), "kept b")
	}
	OK(t, p.Delete(ctx, id))
	Is(t, p.Delete(ctx, id), providers.ErrNotFound)
}
