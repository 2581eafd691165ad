package kubernetes_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/test/testcluster"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/kubernetes"
	"github.com/sandbind/sandbind/toolkit"
)

// podless makes real claims and starts no Pod, since a thousand would take the test cluster an hour.
type podless struct{ *kubernetes.Provider }

type unstarted struct {
	providers.Sandbox
	id string
}

func (podless) Connect(_ context.Context, id string) (providers.Sandbox, error) {
	return unstarted{id: id}, nil
}

func (s unstarted) ID() string                    { return s.id }
func (unstarted) Workdir() string                 { return "/workspace" }
func (unstarted) KeepAlive(context.Context) error { return nil }
func (unstarted) As(any) bool                     { return false }

func TestSleepingSandboxesCostNoRequests(t *testing.T) {
	t.Parallel()
	var log requestLog
	env := lifecycle.Environment{Name: "cluster", Provider: podless{testcluster.Need(t).Provider(log.attach)}}
	m := Must(lifecycle.New(t.Context(), memstore.New(), lifecycle.Config{
		Namespace:    "test",
		Environments: []lifecycle.Environment{env},
	}))(t)
	t.Cleanup(func() { OK(t, m.Close(context.Background())) })
	for i := range Scale(5, 1000) {
		key := sandbind.Key{Tenant: "acme", Session: fmt.Sprint(i)}
		Must(m.Acquire(t.Context(), key))(t).Release()
		OK(t, m.Suspend(t.Context(), key))
	}
	log.take()
	ctx, cancel := context.WithTimeout(t.Context(), time.Duration(Scale(3, 60))*time.Second)
	defer cancel()
	m.Run(ctx)
	Equal(t, "the requests", strings.Join(log.take(), "\n"), "")
}

// times has the milliseconds of interleaved rounds, by name.
type times map[string][]float64

func (s times) add(name string, do func()) {
	time.Sleep(2 * time.Second) // What the last round left to the cluster should not be charged to this one.
	began := time.Now()
	do()
	s[name] = append(s[name], time.Since(began).Seconds()*1000)
}

// report gives the median of each.
func (s times) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for name, values := range s {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], name+"-ms")
	}
}

// byHand is a claim and a Pod with one container, as someone would write them for kubectl.
type byHand struct {
	*testcluster.Namespace
	b     *testing.B
	claim corev1.PersistentVolumeClaim
	pod   corev1.Pod
}

// newByHand takes the limits and the confinement from a sandbox.
func newByHand(b *testing.B, model *box) *byHand {
	h := &byHand{Namespace: model.Namespace, b: b}
	OK(b, json.Unmarshal([]byte(h.Kubectl("get", "pvc", model.name(), "-o=json")), &h.claim))
	OK(b, json.Unmarshal([]byte(h.Kubectl("get", "pod", model.name(), "-o=json")), &h.pod))
	name := "by-hand-" + random.Hex(4)
	h.claim.ObjectMeta = metav1.ObjectMeta{Name: name}
	h.claim.Spec.VolumeName = ""
	h.pod.ObjectMeta = metav1.ObjectMeta{Name: name}
	only := h.pod.Spec.InitContainers[len(h.pod.Spec.InitContainers)-1]
	only.RestartPolicy = nil
	only.VolumeMounts = []corev1.VolumeMount{{Name: only.VolumeMounts[0].Name, MountPath: "/workspace"}}
	h.pod.Spec.Containers = []corev1.Container{only}
	h.pod.Spec.InitContainers = nil
	h.pod.Spec.NodeName = ""
	h.pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = name
	return h
}

// start makes objects, and runs a command once the Pod is ready.
func (h *byHand) start(objects ...any) {
	var manifests strings.Builder
	for _, object := range objects {
		OK(h.b, json.NewEncoder(&manifests).Encode(object))
	}
	create := h.Command("create", "--validate=false", "--filename=-")
	create.Stdin = strings.NewReader(manifests.String())
	OK(h.b, create.Run())
	h.Kubectl("wait", "--for=condition=Ready", "pod/"+h.pod.Name)
	exec := h.Command("exec", h.pod.Name)
	exec.Args = append(exec.Args, "--", "echo", "hello")
	OK(h.b, exec.Run())
}

func BenchmarkBesideKubectl(b *testing.B) {
	model, s := newBox(b, providers.Spec{}), times{}
	p, ctx := model.provider, b.Context()
	for b.Loop() {
		var id string
		echo := func() { sh(b, Must(p.Connect(ctx, id))(b), "echo hello") }
		s.add("create", func() {
			id = Must(p.Create(ctx, providers.Spec{}))(b).ID
			echo()
		})
		OK(b, p.Suspend(ctx, id))
		s.add("wake", echo)
		OK(b, p.Delete(ctx, id))

		h := newByHand(b, model)
		s.add("kubectl-create", func() { h.start(h.claim, h.pod) })
		h.Kubectl("delete", "pod", h.pod.Name)
		s.add("kubectl-wake", func() { h.start(h.pod) })
		h.Kubectl("delete", "pod,pvc", h.pod.Name)
	}
	s.report(b)
}

func BenchmarkFirstMessage(b *testing.B) {
	s := times{}
	clients := map[string]*sandbind.Client{
		"no-pool": openClient(b, sandbind.Config{Provider: testcluster.Need(b).Provider()}),
		"pool": openClient(
			b,
			sandbind.Config{Provider: testcluster.Need(b).Provider(), Pool: lifecycle.Pool{Size: 1}},
		),
	}
	for b.Loop() {
		key := sandbind.Key{Tenant: "acme", Session: random.Hex(4)}
		for name, client := range clients {
			awaitPool(b, clients["pool"])
			var toResult float64
			s.add(name+"-saved", func() {
				began := time.Now()
				OK(b, client.Turn(b.Context(), key, "first", func(ctx context.Context, turn *sandbind.Turn) error {
					_, err := turn.Call(
						ctx,
						toolkit.Call{Name: toolkit.Shell, Arguments: []byte(`{"command": "echo hello"}`)},
					)
					toResult = time.Since(began).Seconds() * 1000
					return err
				}))
			})
			s[name] = append(s[name], toResult)
			OK(b, client.Delete(b.Context(), key))
		}
	}
	s.report(b)
}
