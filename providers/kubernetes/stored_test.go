package kubernetes_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/kubernetes"
)

// testdata/claim.json is a sleeping sandbox as a cluster returned it. Never rewrite it.
func TestAClaimOfTheFirstFormatGetsTheSamePod(t *testing.T) {
	stored := Must(os.ReadFile("testdata/claim.json"))(t)
	var claim corev1.PersistentVolumeClaim
	OK(t, json.Unmarshal(stored, &claim))
	pods := make(chan corev1.Pod, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.Contains(r.URL.Path, "persistentvolumeclaims"):
			answer(200, string(stored))(w, r)
		case r.Method == http.MethodPost:
			var pod corev1.Pod
			OK(t, json.NewDecoder(r.Body).Decode(&pod))
			pods <- pod
			answer(401, `{"kind": "Status", "code": 401}`)(w, r)
		default:
			const missing = `{"kind": "Status", "code": 404, "reason": "NotFound", "details": {"kind": "pods", "name": %q}}`
			answer(404, fmt.Sprintf(missing, claim.Name))(w, r)
		}
	}))
	defer server.Close()
	p := Must(kubernetes.New(kubernetes.Config{REST: &rest.Config{Host: server.URL}, SkipNetworkCheck: true}))(t)

	id := claim.Name + "." + string(claim.UID)
	info := Must(p.Inspect(t.Context(), id))(t)
	Equal(t, "the state", info.State, providers.Suspended)
	Equal(t, "the namespace's label", info.Labels["sandbind-namespace"], "sandbind-cli")
	Is(t, Err(p.Connect(t.Context(), id)), providers.ErrUnauthorized)

	pod := <-pods
	Equal(t, "the containers before the timer", len(pod.Spec.InitContainers), 1)
	sandbox := pod.Spec.InitContainers[0]
	Equal(t, "the image", sandbox.Image, "sandbind-test")
	Equal(t, "the memory", sandbox.Resources.Limits.Memory().String(), "2Gi")
	Equal(t, "the network", pod.Labels["sandbind/network"], "closed")
	var mounts []string
	for _, mount := range sandbox.VolumeMounts {
		mounts = append(mounts, strings.TrimPrefix(mount.SubPath, string(claim.UID))+"="+mount.MountPath)
	}
	Equal(t, "the mounts", fmt.Sprint(mounts), "[/workspace=/workspace /tmp=/var/tmp /mark=/.sandbind-volume]")
}
