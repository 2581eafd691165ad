package kubernetes_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/test/testcluster"
	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/kubernetes"
	"github.com/sandbind/sandbind/workspace"
)

func TestTheZeroConfigIsFitForStrangers(t *testing.T) {
	t.Parallel()
	var log requestLog
	b := newBox(t, providers.Spec{Env: map[string]string{"KEY": "a-secret"}}, checkingNetwork, log.attach)
	Equal(t, "the user", b.sh("id -u"), "1000")
	Equal(t, "the variable", b.sh("echo $KEY"), "a-secret")
	Equal(t, "a token", b.sh("ls /var/run/secrets 2>/dev/null; true"), "")
	Equal(t, "its way out", b.sh(b.FindWayOut()), "")
	Equal(t, "its capabilities", b.sh("awk '/CapBnd/ {print $2}' /proc/self/status"), "0000000000000000")
	Equal(t, "the workspace", b.sh("stat -c '%u %a' /workspace"), "1000 755")
	limits := b.Kubectl("get", "pod", b.name(), "-o=jsonpath={.spec.initContainers[-1:].resources.limits}")
	Equal(t, "its limits", limits, `{"cpu":"1","ephemeral-storage":"2Gi","memory":"1Gi"}`)

	b.sh("echo users-own-words")
	visible := b.Kubectl("get", "pods,pvc", "-o=json") + strings.Join(log.take(), "\n")
	for _, private := range []string{"a-secret", "users-own-words"} {
		Equal(t, "whether a URL or an object shows "+private, strings.Contains(visible, private), false)
	}

	OK(t, b.provider.Delete(t.Context(), b.ID()))
	await(t, "the probe's Pods to go", func() bool { return !strings.Contains(leftIn(b.Namespace), "probe") })
	Equal(t, "what is left", leftIn(b.Namespace), "")
}

func TestANetworkThatIsNotClosedIsRefused(t *testing.T) {
	t.Parallel()
	n := testcluster.NeedNamed(t, "unenforced")
	p := n.Provider(checkingNetwork)
	refused := func(words ...string) {
		t.Helper()
		_, err := p.Create(t.Context(), providers.Spec{})
		Is(t, err, providers.ErrInvalid)
		Mentions(t, err, words...)
		Equal(t, "its claims", n.Kubectl("get", "pvc", "-o=name"), "")
	}
	refused("does not enforce NetworkPolicy", "Calico", "Spec.Network.Open", "SkipNetworkCheck")
	n.Kubectl("patch", "networkpolicy/open", "--type=merge", `--patch={"spec": {"podSelector": {"matchLabels": null}}}`)
	refused(`"open" lets closed sandboxes connect out`)
	n.Kubectl("delete", "networkpolicy/open")
	n.Kubectl("patch", "networkpolicy/closed", "--type=merge", `--patch={"spec": {"policyTypes": ["Egress"]}}`)
	refused("no NetworkPolicy closes the sandboxes' Ingress")
	n.Kubectl("delete", "networkpolicies", "--all")
	refused("no NetworkPolicy")

	// A sandbox that exists does not wake either.
	closed := Must(n.Provider().Create(t.Context(), providers.Spec{}))(t)
	Mentions(t, Err(p.Connect(t.Context(), closed.ID)), "no NetworkPolicy")
	open := Must(p.Create(t.Context(), providers.Spec{Network: providers.Network{Open: true}}))(t)
	Equal(t, "an open one's way out", sh(t, Must(p.Connect(t.Context(), open.ID))(t), n.FindWayOut()), "connected")
}

func TestAWakeKeepsFilesAndTheirModes(t *testing.T) {
	t.Parallel()
	b := newBox(t, providers.Spec{})
	b.sh("chmod 600 file; mkdir folder; touch /var/tmp/state /tmp/scratch")
	before := b.wake().System
	OK(t, b.provider.Suspend(t.Context(), b.ID()))
	Equal(t, "its Pods", b.Kubectl("get", "pods", "-o=name"), "")
	Equal(t, "whether the system is the same", b.wake().System == before, false)
	Equal(t, "the modes", b.sh("stat -c %a file folder | xargs"), "600 755")
	Equal(t, "the other files", b.sh("find /tmp /var/tmp -type f"), "/var/tmp/state")
}

func TestASlowReaderGetsAllTheOutput(t *testing.T) {
	t.Parallel()
	b := newBox(t, providers.Spec{})
	var readers errgroup.Group
	for _, stdin := range []io.Reader{nil, strings.NewReader("input")} {
		readers.Go(func() error {
			var got int
			slow := providerkit.WriterFunc(func(data []byte) (int, error) {
				// A ping that comes after the process has ended resets the connection, with output still in it.
				if got == 0 {
					time.Sleep(23 * time.Second)
				}
				got += len(data)
				return len(data), nil
			})
			_, err := b.Exec(
				t.Context(),
				providers.Command{Shell: "head -c 1000000 /dev/zero", Stdin: stdin, Stdout: slow},
			)
			if err == nil && got != 1_000_000 {
				err = fmt.Errorf("%d bytes were read", got)
			}
			return err
		})
	}
	OK(t, readers.Wait())
	await(t, "the launchers to end", func() bool {
		return b.sh("pgrep -fc 'sandbind_reques[t]|^slee[p] 600|^ca[t]$'") == "2" // this command's shell and relay
	})
}

func TestAnIdlePodEndsWithNoManager(t *testing.T) {
	t.Parallel()
	b := newBox(t, providers.Spec{IdleTimeout: 15 * time.Second})
	// The sandbox's code can neither end its main process nor reach the timer.
	_, _ = b.Exec(t.Context(), providers.Command{Shell: "kill 1; kill -INT 1; kill -STOP -1 1; kill -KILL -1"})
	OK(t, b.KeepAlive(t.Context()))
	Equal(t, "the file", b.sh("cat file"), "kept")
	b.awaitState(providers.Suspended)
	Equal(t, "the halt", b.inspect().Halt, nil)
	Is(t, b.try(), providers.ErrNotRunning)
	Equal(t, "the halt at the wake", b.wake().Halt, nil)
}

func TestARepeatedCreateMakesOneSandbox(t *testing.T) {
	t.Parallel()
	n := testcluster.Need(t)
	spec := providers.Spec{Token: "token", Env: map[string]string{"A": "b"}, Labels: map[string]string{"-odd": "one-"}}
	first := Must(n.Provider().Create(t.Context(), spec))(t)
	setQuota(t, n, "persistentvolumeclaims", "1")
	Equal(t, "the second ID", Must(n.Provider().Create(t.Context(), spec))(t).ID, first.ID)
	var listed []string
	for info, err := range n.Provider().List(t.Context(), spec.Labels) {
		OK(t, err)
		listed = append(listed, info.ID)
	}
	Equal(t, "the listing", strings.Join(listed, " "), first.ID)

	// The same name is another sandbox once its claim has been made again.
	OK(t, n.Provider().Delete(t.Context(), first.ID))
	setQuota(t, n, "persistentvolumeclaims", "9")
	second := Must(n.Provider().Create(t.Context(), spec))(t)
	Is(t, n.Provider().Delete(t.Context(), first.ID), providers.ErrNotFound)
	Must(n.Provider().Inspect(t.Context(), second.ID))(t)
}

func TestCheckMakesNoSandbox(t *testing.T) {
	t.Parallel()
	n := testcluster.Need(t)
	p := Must(
		kubernetes.New(kubernetes.Config{Kubeconfig: n.Kubeconfig(), Namespace: n.Name, SkipNetworkCheck: true}),
	)(
		t,
	)
	OK(t, p.Check(t.Context(), providers.Spec{}))
	err := p.Check(t.Context(), providers.Spec{Options: kubernetes.Options{RuntimeClass: "absent"}})
	Is(t, err, providers.ErrInvalid)
	Mentions(t, err, `"absent"`)
	Equal(t, "what is left", leftIn(n), "")
}

func TestASessionMovesFromDockerAndBack(t *testing.T) {
	t.Parallel()
	n := testcluster.Need(t)
	client := openClient(t, sandbind.Config{
		Provider: testdocker.Need(t).Provider(),
		Others:   []lifecycle.Environment{{Name: "cluster", Provider: n.Provider()}},
	})
	const describe = "find . -mindepth 1 -printf '%p %m %s %l\n' -type f -exec cat {} + | sort"
	want := Must(
		say(t, client, chat, "first", "mkdir -m 700 d; echo é >d/f; chmod 640 d/f; ln -s d/f link; "+describe),
	)(
		t,
	)
	for _, environment := range []string{"cluster", "default"} {
		OK(t, client.Manager().Move(t.Context(), chat, environment, workspace.TransferWith(workspace.Options{})))
		Equal(t, "the files in "+environment, Must(say(t, client, chat, environment, describe))(t), want)
	}
}

func TestASessionTakesASandboxFromThePool(t *testing.T) {
	t.Parallel()
	n := testcluster.Need(t)
	client := openClient(t, sandbind.Config{Provider: n.Provider(), Pool: lifecycle.Pool{Size: 1}})
	awaitPool(t, client)
	pooled := n.Kubectl("get", "pods", "-o=name")
	Must(say(t, client, chat, "first", "true"))(t)
	Equal(t, "the session's Pod", "pod/"+nameIn(sandboxOf(t, client, chat)), pooled)
}

func awaitPool(t testing.TB, client *sandbind.Client) {
	await(t, "the pool", func() bool {
		pools := Must(client.Manager().Pools(context.Background()))(t)
		return len(pools) > 0 && pools[0].Ready > 0
	})
}
