package process_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/e2b/e2btest"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/workspace"
)

func server(t *testing.T) process.Spec {
	NeedProgram(t, "/usr/bin/python3")
	port := testproviders.FreePort(t)
	return process.Spec{
		Shell: fmt.Sprintf(
			`echo "up with ${TOKEN#*-}: $TOKEN"; exec python3 -m http.server -b 127.0.0.1 %d >/dev/null 2>&1`,
			port,
		),
		Service: true,
		Port:    port,
	}
}

func TestAServiceComesBackAfterAWakeARestoreAndAMove(t *testing.T) {
	testproviders.On(t, testproviders.Usual, func(t *testing.T, p providers.Provider) {
		NeedGNUTools(t)
		ctx := t.Context()
		key := binding.Key{Tenant: "acme", Session: "chat"}
		spec := server(t)
		cfg := lifecycle.Config{
			Namespace: "test",
			Logger:    slog.New(slog.DiscardHandler),
			Environments: []lifecycle.Environment{
				{Name: "here", Provider: p, Spec: endingAtSuspend(p)},
				{Name: "there", Provider: testproviders.New(t, "local")},
			},
		}
		workspace.Backups{Storage: workspace.Memory()}.Attach(&cfg)
		m := Must(lifecycle.New(ctx, memstore.New(), cfg))(t)
		defer m.Close(context.Background())
		turn := func(token string, do func(b box)) (id string) {
			t.Helper()
			lease := Must(m.Acquire(ctx, key, lifecycle.WithEnvVars(map[string]string{"TOKEN": "secret-" + token})))(t)
			defer lease.Release()
			do(box{t, lease, p, ctx})
			return lease.ID()
		}
		comesBack := func(token, output string) string {
			t.Helper()
			return turn(token, func(b box) {
				Equal(t, "before it is started "+token, b.get("web").State, process.Lost)
				for _, startedNow := range []bool{true, false} {
					services := Must(process.StartServices(ctx, b))(t)
					Equal(
						t,
						"the services "+token,
						fmt.Sprint(len(services), services[0].State, services[0].StartedNow),
						fmt.Sprint(1, process.Running, startedNow),
					)
				}
				OK(t, process.WaitForPort(ctx, b, spec.Port))
				Equal(t, "its output "+token, string(Must(process.Read(ctx, b, "web", 0))(t).Data), output)
			})
		}
		turn("first", func(b box) {
			spec.Dir = b.Workdir() + "/site"
			b.shell("mkdir site; git init -q .")
			b.start("web", spec)
			b.start("build", process.Spec{Shell: "echo ran >>runs; sleep 300"})
			OK(t, process.WaitForPort(ctx, b, spec.Port))
			Equal(t, "what git sees of it", b.shell("git status --short 2>/dev/null | grep sandbind"), "")
			Equal(
				t,
				"files with the lease's secret",
				b.shell("grep -rlD skip secret-first . /var/tmp | grep -v '/out\\.'"),
				"",
			)
		})
		OK(t, m.Suspend(ctx, key))
		id := comesBack("woken", "up with first: [secret TOKEN]\nup with woken: [secret TOKEN]\n")

		OK(t, p.Delete(ctx, id))
		turn("", func(b box) { _, _ = b.Exec(ctx, providers.Command{Shell: "true"}) }) // which shows the loss
		comesBack("restored", "up with restored: [secret TOKEN]\n")

		OK(t, m.Move(ctx, key, "there", workspace.Transfer))
		comesBack("moved", "up with moved: [secret TOKEN]\n")
		turn("", func(b box) {
			Equal(t, "runs of what is no service", b.shell("cat runs"), "ran")
			Equal(t, "stopped", Must(process.Stop(ctx, b, "web", time.Second))(t).State, process.Stopped)
			Equal(t, "services afterwards", len(Must(process.StartServices(ctx, b))(t)), 0)
		})
	})
}

func TestACrashingServiceBacksOffAndShowsItsLastOutput(t *testing.T) {
	on(t, append([]string{"docker", "e2b zsh"}, bothWays...), func(b box) {
		port := testproviders.FreePort(b.T)
		spec := process.Spec{
			Shell:   "date +%s >>starts; echo no module named flask >&2; exit 7",
			Service: true,
			Port:    port,
		}
		b.start("web", spec)
		err := process.WaitForPort(b.ctx, b, port)
		crash, _ := errors.AsType[*process.CrashError](err)
		Mentions(b.T, err, "exit code 7", "no module named flask")
		Equal(b.T, "its state", crash.Status.State, process.Restarting)
		Eventually(b.T, "a third start", func() bool { return b.get("web").Crashes >= 3 })
		var first, second, third int
		Must(fmt.Sscan(b.shell("cat starts"), &first, &second, &third))(b.T)
		if second-first < 1 || third-second < 2 {
			b.Errorf("it was started at %d, %d and %d", first, second, third)
		}
		Is(
			b.T,
			Err(process.Start(b.ctx, b, "web", process.Spec{Shell: "sleep 300", Service: true})),
			process.ErrNameTaken,
		)
		Equal(
			b.T,
			"stopped while it waits",
			Must(process.Stop(b.ctx, b, "web", time.Minute))(b.T).State,
			process.Stopped,
		)
		mended := b.start("web", process.Spec{Shell: "sleep 300", Service: true})
		Equal(b.T, "declared anew", fmt.Sprint(mended.State, mended.Crashes, mended.OutputSize), "running0 0")
	})
}

func TestADamagedDeclarationIsToldAndHoldsUpNoOther(t *testing.T) {
	on(t, bothWays, func(b box) {
		b.shell(
			`mkdir -p .sandbind/services; cd .sandbind/services; echo '{' >a.json; echo '{"shell":"true","dir":"gone"}' >b.json
			printf '{\r\n "shell": "sleep 300"\r\n}\r\n' >c.json; mkfifo d.json; echo '{}' >'bad name.json'`,
		)
		services := Must(process.StartServices(b.ctx, b))(b.T)
		Equal(b.T, "services", len(services), 3)
		Contains(b.T, services[0].Problem, "a.json is not a service's declaration")
		Contains(b.T, services[1].Problem, "gone")
		Equal(b.T, "the sound one", services[2].State, process.Running)
		Is(b.T, Err(process.Start(b.ctx, b, "b", process.Spec{Shell: "true"})), process.ErrNameTaken)
		Equal(b.T, "stopping one that never ran", Must(process.Stop(b.ctx, b, "a", 0))(b.T).State, process.Stopped)
		Equal(b.T, "services afterwards", len(Must(process.List(b.ctx, b))(b.T)), 2)
	})
}

func TestWaitForPortWithNoNetwork(t *testing.T) {
	testproviders.On(t, testproviders.Usual, func(t *testing.T, p providers.Provider) {
		b := newBox(t, p, providers.Spec{Network: providers.Network{Block: true}})
		spec := server(t)
		ctx, cancel := context.WithTimeout(b.ctx, 300*time.Millisecond)
		defer cancel()
		Is(t, process.WaitForPort(ctx, b, spec.Port), providers.ErrPortClosed, context.DeadlineExceeded)
		b.start("web", spec)
		OK(t, process.WaitForPort(b.ctx, b, spec.Port))
		if conn, err := new(net.Dialer).DialContext(b.ctx, "tcp", fmt.Sprint("127.0.0.1:", spec.Port)); err == nil {
			t.Error("the host has the port", conn.Close())
		}
	})
}

func TestAFullDiskDropsOutputAndEndsNoProcess(t *testing.T) {
	t.Parallel()
	NeedBubblewrap(t)
	emulator := Must(e2btest.New(e2btest.Config{DiskSize: 8 << 20}))(t)
	defer emulator.Close()
	b := newBox(t, Must(e2b.New(emulator.ClientConfig()))(t), providers.Spec{})
	const script = "echo first; read -r _; head -c 200000 /dev/zero; echo more; read -r _; echo last"
	b.start("job", process.Spec{Shell: script, Input: true})
	b.follow("job", "first")
	b.shell("cat /dev/zero >fill")
	b.start("next", process.Spec{Shell: "echo ran"})
	b.wantEnd("next", process.Exited, 0, "ran\n")
	Is(t, Err(process.Start(b.ctx, b, "web", process.Spec{Shell: "true", Service: true})), providers.ErrCapacity)
	OK(t, process.Write(b.ctx, b, "job", strings.NewReader("\n")))
	b.follow("job", "more")
	b.shell("rm fill")
	OK(t, process.Write(b.ctx, b, "job", strings.NewReader("\n")))
	Must(process.Wait(b.ctx, b, "job"))(t)
	text, last := b.follow("job", "")
	Contains(t, strings.ReplaceAll(text, "\x00", ""), "first\n[", "]more\nlast\n")
	Equal(t, "it succeeded", last.Status.Succeeded(), true)
}

func TestAServiceRecoversInAFolderThatIsMadeAnewAndKeepsItsPort(t *testing.T) {
	on(t, bothWays, func(b box) {
		b.shell("mkdir site")
		b.start("web", process.Spec{Shell: "sh run.sh", Dir: "site", Service: true, Port: 1})
		b.shell("rm -r site; mkdir site; echo 'echo mended; sleep 300' >site/run.sh")
		Eventually(b.T, "the new script to run", func() bool {
			return strings.Contains(string(Must(process.Read(b.ctx, b, "web", 0))(b.T).Data), "mended")
		})
		spec := process.Spec{Shell: "true", Service: true, Port: 1}
		Mentions(b.T, Err(process.Start(b.ctx, b, "second", spec)), `service "web"`)
	})
}

func TestALocalPortThatTwoSandboxesShareIsRefused(t *testing.T) {
	testproviders.On(t, []string{"local"}, func(t *testing.T, p providers.Provider) {
		open := providers.Spec{Network: providers.Network{Open: true}}
		b, spec := newBox(t, p, open), server(t)
		spec.Shell = fmt.Sprintf(`python3 -c 'import socket, time
ours = [socket.create_server(("127.0.0.1", %d), reuse_port=True) for _ in range(2)]; print("up", flush=True); time.sleep(300)'`, spec.Port)
		b.start("web", spec)
		b.follow("web", "up")
		OK(b.T, process.WaitForPort(b.ctx, b, spec.Port))
		neighbour := newBox(t, p, open)
		neighbour.start("web", spec)
		neighbour.follow("web", "up")
		Mentions(b.T, process.WaitForPort(b.ctx, b, spec.Port), "SO_REUSEPORT")
	})
}

// Users' backups hold this format.
func TestAServiceOfTheFirstFormat(t *testing.T) {
	on(t, []string{"local"}, func(b box) {
		const declaration = `{"args":["sh","-c","echo $A ${PWD##*/}; cat"],"env":{"A":"a"},"dir":"site","input":true,"max_output":65536,"port":8000}`
		OK(b.T, b.Write(b.ctx, ".sandbind/services/web.json", strings.NewReader(declaration), 0o644))
		OK(b.T, b.MkdirAll(b.ctx, "site"))
		Equal(b.T, "its port", Must(process.StartServices(b.ctx, b))(b.T)[0].Port, 8000)
		OK(b.T, process.Write(b.ctx, b, "web", strings.NewReader("fed")))
		text, _ := b.follow("web", "fed")
		Equal(b.T, "its output", text, "a site\nfed")
	})
}
