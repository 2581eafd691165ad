package kubernetes_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/internal/test/testcluster"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/kubernetes"
)

// unproven checks an error that must neither read as a loss nor be missing.
func unproven(t *testing.T, err error) {
	t.Helper()
	if err == nil || errors.Is(err, providers.ErrNotFound) {
		t.Fatalf("got the error %v, want one that is not ErrNotFound", err)
	}
}

func TestADeletedPodCutsItsCommandAndWakesOnce(t *testing.T) {
	t.Parallel()
	b := newBox(t, providers.Spec{})
	cut := b.begin()
	b.Kubectl("delete", "pod", b.name(), "--wait=false")
	Is(t, <-cut, providers.ErrNotRunning)
	var wakes errgroup.Group
	for range 4 {
		wakes.Go(func() error { return Err(b.Provider().Connect(t.Context(), b.ID())) })
	}
	OK(t, wakes.Wait())
	Equal(t, "its Pods", b.Kubectl("get", "pods", "-o=name"), "pod/"+b.name())
	b.wake()
}

func TestADeletedClaimCanBeReadUntilItsPodEnds(t *testing.T) {
	t.Parallel()
	b := newBox(t, providers.Spec{})
	b.Kubectl("delete", "pvc", b.name(), "--wait=false")
	b.wake()
	OK(t, b.provider.Suspend(t.Context(), b.ID()))
	Is(t, Err(b.provider.Connect(t.Context(), b.ID())), providers.ErrNotFound)
}

func TestASessionWhoseClaimIsDeletedGetsItsFilesBack(t *testing.T) {
	t.Parallel()
	n := testcluster.Need(t)
	client := openClient(t, sandbind.Config{Provider: n.Provider()})
	Must(say(t, client, chat, "first", "echo kept >file"))(t)
	n.Kubectl("delete", "pvc,pod", nameIn(sandboxOf(t, client, chat)))
	Equal(t, "the file", Must(say(t, client, chat, "second", "cat file"))(t), "kept")
}

func TestANamespaceThatIsMadeAgainProvesNoLoss(t *testing.T) {
	t.Parallel()
	n := testcluster.Need(t)
	p := n.Provider()
	id := Must(p.Create(t.Context(), providers.Spec{}))(t).ID
	before := Must(p.Identity(t.Context()))(t)
	n.Kubectl("delete", "namespace", n.Name)
	unproven(t, Err(p.Inspect(t.Context(), id)))
	n.Apply()
	_, err := p.Inspect(t.Context(), id)
	unproven(t, err)
	Mentions(t, err, "deleted and made again")
	Equal(t, "whether the account is the same", Must(n.Provider().Identity(t.Context()))(t) == before, false)
}

func TestAFullQuotaKeepsTheSandbox(t *testing.T) {
	t.Parallel()
	b := newBox(t, providers.Spec{})
	OK(t, b.provider.Suspend(t.Context(), b.ID()))
	setQuota(t, b.Namespace, "pods", "0")
	_, err := b.provider.Connect(t.Context(), b.ID())
	Is(t, err, providers.ErrCapacity)
	Equal(t, "NoEffect", providers.NoEffect(err), true)
	setQuota(t, b.Namespace, "pods", "1")
	b.wake()
}

func TestAPodThatCannotStartIsExplainedAndRemoved(t *testing.T) {
	t.Parallel()
	n := testcluster.Need(t)
	nowhere := kubernetes.Options{NodeSelector: map[string]string{"pool": "absent"}}
	for want, spec := range map[string]providers.Spec{
		"cannot be pulled":    {Template: "localhost:1/absent"},
		"may lack /bin/sh":    {Template: "sandbind-pause"},
		"cannot be scheduled": {Options: nowhere},
	} {
		p := n.Provider(func(cfg *kubernetes.Config) {
			if spec.Options != nil {
				cfg.StartTimeout = 5 * time.Second
			}
		})
		id := Must(p.Create(t.Context(), spec))(t).ID
		_, err := p.Connect(t.Context(), id)
		unproven(t, err)
		Mentions(t, err, want)
		await(t, "the Pod to go", func() bool { return n.Kubectl("get", "pods", "-o=name") == "" })
		Equal(t, "the state", Must(p.Inspect(t.Context(), id))(t).State, providers.Suspended)
	}
}

func TestACancelledWakeLeavesNoPodThatHasNoNode(t *testing.T) {
	t.Parallel()
	n := testcluster.Need(t)
	nowhere := kubernetes.Options{NodeSelector: map[string]string{"pool": "absent"}}
	id := Must(n.Provider().Create(t.Context(), providers.Spec{Options: nowhere}))(t).ID
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- Err(n.Provider().Connect(ctx, id)) }()
	await(t, "the Pod", func() bool { return strings.Contains(n.Kubectl("get", "pods", "-o=json"), "Unschedulable") })
	cancel()
	Is(t, <-done, context.Canceled)
	Equal(t, "the Pods", n.Kubectl("get", "pods", "-o=name"), "")
}

func TestAnEmptiedVolumeIsNeverTakenForTheWorkspace(t *testing.T) {
	t.Parallel()
	b := newBox(t, providers.Spec{})
	node := b.node()
	OK(t, b.provider.Suspend(t.Context(), b.ID()))
	_, uid, _ := strings.Cut(b.ID(), ".")
	b.OnNode(node, "rm -r /var/lib/node/volumes/"+uid+"/"+uid)
	for range 2 {
		_, err := b.provider.Connect(t.Context(), b.ID())
		unproven(t, err)
		Mentions(t, err, "emptied or replaced")
	}
}

func TestAnEvictionIsAHalt(t *testing.T) {
	needLarge(t)
	t.Parallel()
	b := newBox(t, providers.Spec{Options: kubernetes.Options{TempDisk: 8 << 20}})
	b.sh("head -c 40000000 /dev/zero >/tmp/large")
	b.awaitState(providers.Suspended)
	Mentions(t, b.inspect().Halt, "evicted", "ephemeral")
	Mentions(t, b.try(), "evicted")
	Mentions(t, b.wake().Halt, "evicted")
}

func TestASandboxAtItsProcessLimitComesBack(t *testing.T) {
	needLarge(t)
	t.Parallel()
	b := newBox(t, providers.Spec{})
	const fill = `import os, time
while True:
    try:
        if os.fork() == 0: os.execlp("sleep", "sleep", "900")
    except OSError: time.sleep(0.02)`
	b.sh("setsid python3 -c '" + fill + "' >/dev/null 2>&1 &")
	var err error
	await(t, "a command to fail", func() bool {
		err = b.try()
		return err != nil
	})
	unproven(t, err)
	await(t, "commands to run again", func() bool {
		_, _ = b.provider.Connect(t.Context(), b.ID())
		return b.try() == nil
	})
	b.wake()
}

func TestARotatedTokenIsReadAgain(t *testing.T) {
	needLarge(t)
	t.Parallel()
	n := testcluster.Need(t)
	file := filepath.Join(t.TempDir(), "token")
	n.Kubectl("create", "secret", "generic", n.Name, "--namespace=default")
	first := n.NewToken("--bound-object-kind=Secret", "--bound-object-name="+n.Name)
	OK(t, os.WriteFile(file, []byte(first), 0o600))
	p := n.Provider(func(cfg *kubernetes.Config) {
		cfg.REST.BearerToken = ""
		cfg.REST.BearerTokenFile = file
	})
	id := Must(p.Create(t.Context(), providers.Spec{}))(t).ID
	n.Kubectl("delete", "secret", n.Name, "--namespace=default")
	await(t, "the token to be refused", func() bool {
		return errors.Is(Err(p.Inspect(t.Context(), id)), providers.ErrUnauthorized)
	})
	OK(t, os.WriteFile(file, []byte(n.Token), 0o600))
	await(t, "the new token to be used", func() bool { return Err(p.Inspect(t.Context(), id)) == nil })
	Equal(t, "the output", sh(t, Must(p.Connect(t.Context(), id))(t), "echo hello"), "hello")
}

// The tests below disturb the whole cluster, so they do not run beside others.

var onSecondNode = providers.Spec{
	Options: kubernetes.Options{NodeSelector: map[string]string{"kubernetes.io/hostname": "node-2"}},
}

// holdDown kills a program of a node's, and keeps it from starting until the returned function or the test's end.
func holdDown(t *testing.T, n *testcluster.Namespace, node, program string) (resume func()) {
	n.OnNode(node, "touch /run/hold-"+program+"; pkill -KILL -x "+program)
	resume = func() {
		n.OnNode(node, "rm -f /run/hold-"+program)
		await(t, "the cluster", func() bool {
			return n.Command("get", "--raw", "/api/v1/nodes/node-2/proxy/healthz").Run() == nil &&
				n.Command("wait", "--for=condition=Ready", "node/node-2").Run() == nil
		})
	}
	t.Cleanup(resume)
	return resume
}

func TestAKilledKubeletNeverMakesASuccess(t *testing.T) {
	b := newBox(t, onSecondNode)
	cut := b.begin()
	resume := holdDown(t, b.Namespace, "node-2", "kubelet")
	unproven(t, Err(b.provider.Connect(t.Context(), b.ID())))
	resume()
	err := <-cut
	unproven(t, err)
	Equal(t, "NoEffect", providers.NoEffect(err), false)
	b.wake()
	await(t, "the cut command to be ended", func() bool { return b.sh("pgrep -fc '^sleep 600$'; true") == "0" })
}

func TestARestartedAPIServerLosesNothing(t *testing.T) {
	needLarge(t)
	b := newBox(t, providers.Spec{})
	cut := b.begin()
	resume := holdDown(t, b.Namespace, "node-1", "kube-apiserver")
	Is(t, Err(b.provider.Inspect(t.Context(), b.ID())), providers.ErrUnavailable)
	resume()
	unproven(t, <-cut)
	b.wake()
}

func TestADrainedNodeIsAWakeOnceItIsBack(t *testing.T) {
	needLarge(t)
	b := newBox(t, onSecondNode, func(cfg *kubernetes.Config) { cfg.StartTimeout = 20 * time.Second })
	t.Cleanup(func() { b.Kubectl("uncordon", "node-2") })
	b.Kubectl("drain", "node-2")
	Equal(t, "the state", b.inspect().State, providers.Suspended)
	Mentions(t, Err(b.provider.Connect(t.Context(), b.ID())), "cannot be scheduled")
	b.Kubectl("uncordon", "node-2")
	b.wake()
}

func TestThereIsNoSecondPodWhileANodeIsSilent(t *testing.T) {
	needLarge(t)
	b := newBox(t, onSecondNode)
	uid := b.Kubectl("get", "pod", b.name(), "-o=jsonpath={.metadata.uid}")
	resume := holdDown(t, b.Namespace, "node-2", "kubelet")
	Mentions(t, b.provider.Suspend(t.Context(), b.ID()), "node-2 has not confirmed")
	Mentions(t, Err(b.provider.Connect(t.Context(), b.ID())), "node-2 has not confirmed")
	Equal(t, "the state", b.inspect().State, providers.Changing)
	Equal(t, "the Pod", b.Kubectl("get", "pod", b.name(), "-o=jsonpath={.metadata.uid}"), uid)
	resume()
	b.wake()
}

func TestASessionGoesOnFromItsCheckpointWhenItsNodeIsGone(t *testing.T) {
	needLarge(t)
	n := testcluster.Need(t)
	client := openClient(t, sandbind.Config{Provider: n.Provider()})
	asleep := sandbind.Key{Tenant: "acme", Session: "asleep"}
	n.Kubectl("cordon", "node-1")
	t.Cleanup(func() { n.Kubectl("uncordon", "node-1", "node-2") })
	for _, key := range []sandbind.Key{chat, asleep} {
		Must(say(t, client, key, "first", "echo kept >file"))(t)
	}
	OK(t, client.Manager().Suspend(t.Context(), asleep))
	n.Kubectl("uncordon", "node-1")
	n.Kubectl("cordon", "node-2")
	holdDown(t, n, "node-2", "kubelet")

	for _, key := range []sandbind.Key{chat, asleep} {
		old := sandboxOf(t, client, key)
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute) // under the StartTimeout
		OK(t, client.Recover(ctx, key, ""))
		OK(t, ctx.Err())
		cancel()
		Equal(t, "whether the sandbox is the same", sandboxOf(t, client, key) == old, false)
		Equal(t, "the file", Must(say(t, client, key, "second", "cat file"))(t), "kept")
	}
}
