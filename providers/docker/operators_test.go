package docker_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
)

// turn runs a line through a manager of its own, as a restarted process would.
func turn(
	t *testing.T,
	store binding.Store,
	p providers.Provider,
	line string,
	changes ...change,
) (*lifecycle.Lease, string) {
	t.Helper()
	m := manage(t, store, p, changes...)
	defer m.Close(t.Context())
	lease := Must(m.Acquire(t.Context(), chat))(t)
	return lease, shell(t, lease, line)
}

func TestAStopIsAWake(t *testing.T) {
	t.Parallel()
	e, store, ctx := testdocker.Need(t), memstore.New(), t.Context()
	p := e.Provider()
	first, _ := turn(t, store, p, "echo kept >file")
	stop := func() { Must(e.ContainerStop(ctx, first.ID(), client.ContainerStopOptions{}))(t) }

	stop()
	lease, out := turn(t, store, p, "cat file")
	Equal(
		t,
		"the turn after docker stop",
		fmt.Sprintln(lease.ID(), lease.Origin(), out),
		fmt.Sprintln(first.ID(), "woken kept"),
	)
	Must(e.ContainerPause(ctx, first.ID(), client.ContainerPauseOptions{}))(t)
	lease, out = turn(t, store, p, "cat file")
	Equal(t, "the turn after docker pause", lease.ID()+out, first.ID()+"kept")

	held := Must(manage(t, store, p).Acquire(ctx, chat))(t)
	cmd := providers.Command{Shell: "echo; sleep 600", Stdout: providerkit.WriterFunc(func(p []byte) (int, error) {
		stop()
		return len(p), nil
	})}
	_, err := held.Exec(ctx, cmd)
	Is(t, err, providers.ErrNotRunning)
	Equal(t, "the same lease's next command", shell(t, held, "cat file"), "kept")
}

func TestAnEngineThatIsSilentOrAnotherKeepsTheBinding(t *testing.T) {
	t.Parallel()
	e, store, ctx := testdocker.Need(t), memstore.New(), t.Context()
	at := newAddress(t, proxyTo(e))
	restart := func() providers.Provider { return e.ProviderThrough(at.client(t)) }
	p := restart()
	first, _ := turn(t, store, p, "echo kept >file")
	s := Must(p.Connect(ctx, first.ID()))(t)

	at.serve(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	silent := manage(t, store, p)
	Is(t, Err(silent.Acquire(cancelledAfter(t, 300*time.Millisecond), chat)), context.DeadlineExceeded)
	Is(t, Err(s.Stat(cancelledAfter(t, 300*time.Millisecond), "file")), context.DeadlineExceeded)
	OK(t, silent.Close(ctx))

	real := Must(e.Info(ctx, client.InfoOptions{}))(t).Info
	otherID := newStandIn()
	otherDriver := newStandIn()
	otherID.info.Driver = real.Driver
	otherDriver.info.ID = real.ID
	otherDriver.info.Driver = "another"
	for _, other := range []http.Handler{otherID, otherDriver, http.NotFoundHandler()} {
		at.serve(other)
		for _, err := range []error{
			Err(manage(t, store, p).Acquire(ctx, chat)), Err(p.Create(ctx, providers.Spec{})), p.Delete(ctx, s.ID()), s.KeepAlive(ctx),
			Err(s.Stat(ctx, "file")), listError(ctx, p),
		} {
			Is(t, err, providers.ErrUnavailable)
			Equal(
				t,
				err.Error()+" says missing",
				errors.Is(err, providers.ErrNotFound) || errors.Is(err, fs.ErrNotExist),
				false,
			)
		}
	}
	at.serve(newStandIn())
	Is(t, Err(manage(t, store, restart()).Acquire(ctx, chat)), lifecycle.ErrAccountChanged)

	at.serve(proxyTo(e))
	lease, out := turn(t, store, p, "cat file")
	Equal(t, "the turn afterwards", lease.ID()+out, first.ID()+"kept")
}

func listError(ctx context.Context, p providers.Provider) (err error) {
	for _, err = range p.List(ctx, nil) {
		break
	}
	return err
}

func TestNothingIsLeftAfterADestroyOrALostReply(t *testing.T) {
	for _, lostCall := range []string{"POST /volumes/create", "POST /containers/create"} {
		t.Run(lostCall, func(t *testing.T) {
			t.Parallel()
			e, ctx := testdocker.Need(t), t.Context()
			image := importImage(t, e, allOfBusyBox(t), "VOLUME /data")
			engine := proxyTo(e)
			var once sync.Once
			at := newAddress(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if route(r) == lostCall {
					once.Do(func() {
						engine.ServeHTTP(discardedReply{}, r)
						panic(http.ErrAbortHandler)
					})
				}
				engine.ServeHTTP(w, r)
			}))
			p := Must(docker.New(docker.Config{Client: at.client(t), Image: image}))(t)
			m := manage(t, memstore.New(), p, withSpec(providers.Spec{Labels: map[string]string{"test": e.Network}}))
			var lease *lifecycle.Lease
			Eventually(t, "a sandbox", func() bool {
				lease, _ = m.Acquire(ctx, chat)
				return lease != nil
			})
			mounts := Must(e.ContainerInspect(ctx, lease.ID(), client.ContainerInspectOptions{}))(t).Container.Mounts
			Equal(t, "its volumes", len(mounts), 3)
			lease.Release()
			// a try with no reply is looked for, for a while
			if err := m.Destroy(ctx, chat); !errors.Is(err, lifecycle.ErrPending) {
				OK(t, err)
			}
			Eventually(t, "both tries to go", func() bool {
				Must(m.Sweep(ctx, nil))(t)
				return partsLeft(t, e) == 0
			})
			for _, mounted := range mounts {
				Equal(
					t,
					mounted.Destination+" has gone",
					errdefs.IsNotFound(Err(e.VolumeInspect(ctx, mounted.Name, client.VolumeInspectOptions{}))),
					true,
				)
			}
		})
	}
}

// partsLeft counts the containers and volumes of the sandboxes whose label "test" is e.Network.
func partsLeft(t *testing.T, e *testdocker.Engine) int {
	filters := client.Filters{}.Add("label", "sandbind.spec.test="+e.Network)
	containers := Must(e.ContainerList(t.Context(), client.ContainerListOptions{All: true, Filters: filters}))(t)
	volumes := Must(e.VolumeList(t.Context(), client.VolumeListOptions{Filters: filters}))(t)
	return len(containers.Items) + len(volumes.Items)
}

type discardedReply struct{}

func (discardedReply) Header() http.Header         { return http.Header{} }
func (discardedReply) Write(p []byte) (int, error) { return len(p), nil }
func (discardedReply) WriteHeader(int)             {}

func TestOtherContainersAreNeverTouched(t *testing.T) {
	t.Parallel()
	e, ctx := testdocker.Need(t), t.Context()
	p := e.Provider()
	sandbox := Must(p.Create(ctx, providers.Spec{}))(t).ID
	itsContainer := Must(e.ContainerInspect(ctx, sandbox, client.ContainerInspectOptions{}))(t).Container.ID
	other := Must(
		e.ContainerCreate(
			ctx,
			client.ContainerCreateOptions{
				Name:   e.Network + "-other",
				Config: &container.Config{Image: testdocker.Image, Cmd: []string{"true"}},
			},
		),
	)(t).ID
	for _, id := range []string{other, itsContainer, itsContainer[:12], e.Network + "-other"} {
		Is(t, p.Delete(ctx, id), providers.ErrNotFound)
		Must(e.ContainerInspect(ctx, id, client.ContainerInspectOptions{}))(t)
	}
	for info, err := range p.List(ctx, nil) {
		OK(t, err)
		Equal(t, "the other container is listed", info.ID == other, false)
	}
}

func TestAnImageThatKnowsNothingOfSandbind(t *testing.T) {
	t.Parallel()
	e, ctx := testdocker.Need(t), t.Context()
	p := e.Provider()
	spec := providers.Spec{
		Template: importImage(t, e, allOfBusyBox(t), `ENTRYPOINT ["/bin/false"]`, "USER 7", "WORKDIR /tmp"),
		Options:  docker.Options{User: "2000:3000"},
	}
	s := open(t, p, spec)
	OK(t, s.Write(ctx, "a/file", strings.NewReader("kept"), 0o600))
	Equal(
		t,
		"the owners",
		shell(t, s, "echo $(stat -c %u:%g . a/file) $(stat -c %u:%a /var/tmp)"),
		"2000:3000 2000:3000 0:1777",
	)
	Mentions(t, Err(s.Exec(ctx, providers.Command{Shell: "true", User: "absent"})), `no user "absent"`)
	Mentions(t, Err(s.(providers.PortDialer).DialPort(ctx, 80)), "lacks bash")

	OK(t, p.Suspend(ctx, s.ID()))
	Must(e.ImageRemove(ctx, spec.Template, client.ImageRemoveOptions{Force: true}))(t)
	if !e.IsPodman() { // which removes the container too
		Equal(t, "a wake once the image is removed", shell(t, Must(p.Connect(ctx, s.ID()))(t), "cat a/file"), "kept")
		removeContainer(t, e, s.ID())
	}
	Mentions(t, Err(p.Connect(ctx, s.ID())), "lacks the image")
	Equal(t, "its state with no image", Must(p.Inspect(ctx, s.ID()))(t).State, providers.Suspended)
	_, err := p.Create(ctx, spec)
	Is(t, err, providers.ErrInvalid)
	Mentions(t, err, "lacks the image", spec.Template)

	_, err = p.Connect(ctx, Must(p.Create(ctx, providers.Spec{Template: importImage(t, e, nil)}))(t).ID)
	Is(t, err, providers.ErrInvalid)
	Mentions(t, err, "no /bin/sh")
	sleepless := open(t, p, providers.Spec{Template: importImage(t, e, []string{"sh"})})
	if _, _, err := try(ctx, sleepless, "true"); err != nil { // some builds of BusyBox find their own sleep
		Mentions(t, err, "the core utilities")
	}
}
