package kubernetes_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/kubernetes"
)

// These tests need no cluster. Their answers are ones that the test cluster cannot be made to give.

const (
	claimName = "sandbind-000000000000000000000000"
	claimUID  = "00000000-0000-0000-0000-000000000000"
	claimID   = claimName + "." + claimUID
)

// standIn has a namespace, and answers all other requests by the kind of object.
func standIn(t *testing.T, byKind map[string]http.HandlerFunc) *kubernetes.Provider {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if handler := byKind[path.Base(path.Dir(r.URL.Path))]; handler != nil {
			handler(w, r)
			return
		}
		fmt.Fprint(w, `{"metadata": {"uid": "namespace"}}`)
	}))
	t.Cleanup(server.Close)
	return Must(kubernetes.New(kubernetes.Config{REST: &rest.Config{Host: server.URL}}))(t)
}

func answer(code int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7")
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}
}

func TestOnlyTheAPIServersOwnWordProvesAnAbsence(t *testing.T) {
	missing := func(kind, name string) string {
		return fmt.Sprintf(
			`{"kind": "Status", "code": 404, "reason": "NotFound", "details": {"kind": %q, "name": %q}}`,
			kind,
			name,
		)
	}
	for what, tc := range map[string]struct {
		answer http.HandlerFunc
		want   error
	}{
		"its own 404":       {answer(404, missing("persistentvolumeclaims", claimName)), providers.ErrNotFound},
		"another's 404":     {answer(404, missing("namespaces", "sandboxes")), providers.ErrUnavailable},
		"a proxy's 404":     {answer(404, "<h1>Not Found</h1>"), providers.ErrUnavailable},
		"a proxy's 403":     {answer(403, "<h1>Forbidden</h1>"), providers.ErrUnavailable},
		"a redirect":        {answer(302, ""), providers.ErrUnavailable},
		"an empty success":  {answer(200, "{}"), providers.ErrUnavailable},
		"another's success": {answer(200, `{"metadata": {"name": "other"}}`), providers.ErrMismatch},
		"too many requests": {answer(429, ""), providers.ErrCapacity},
	} {
		_, err := standIn(
			t,
			map[string]http.HandlerFunc{"persistentvolumeclaims": tc.answer},
		).Inspect(t.Context(), claimID)
		if !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v, want %v", what, err, tc.want)
		}
		if errors.Is(err, providers.ErrCapacity) {
			Equal(t, "RetryAfter", providers.RetryAfter(err), 7*time.Second)
		}
	}
}

func TestStatesThatTheTestClusterLacks(t *testing.T) {
	inspect := func(claimStatus, podStatus string) providers.Info {
		const claim = `{"metadata": {"name": %q, "uid": %q}, "status": %s}`
		const pod = `{"metadata": {"ownerReferences": [{"uid": %q}]}, "status": %s}`
		return Must(standIn(t, map[string]http.HandlerFunc{
			"persistentvolumeclaims": answer(200, fmt.Sprintf(claim, claimName, claimUID, claimStatus)),
			"pods":                   answer(200, fmt.Sprintf(pod, claimUID, podStatus)),
		}).Inspect(t.Context(), claimID))(t)
	}
	Equal(t, "a claim without its volume", inspect(`{"phase": "Lost"}`, "{}").State, providers.Broken)
	// Under cgroups v2, one process that runs out of memory ends the whole container.
	killed := inspect("{}", `{"phase": "Succeeded", "initContainerStatuses": [
		{"name": "sandbox", "restartCount": 1, "lastState": {"terminated": {"reason": "OOMKilled"}}}]}`)
	Mentions(t, killed.Halt, "memory limit")
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	t.Setenv("KUBECONFIG", t.TempDir()+"/absent")
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for want, cfg := range map[string]kubernetes.Config{
		"no cluster was found": {},
		"Namespace":            {Namespace: "../other"},
		"StartTimeout":         {StartTimeout: -1},
		"Config.REST":          {REST: new(rest.Config), Context: "other"},
		"absent.yaml":          {Kubeconfig: "absent.yaml"},
	} {
		Mentions(t, Err(kubernetes.New(cfg)), want)
	}
	for want, spec := range map[string]providers.Spec{
		"Memory":          {Options: kubernetes.Options{Memory: 512}},
		"CPUs":            {Options: kubernetes.Options{CPUs: -1}},
		"RequestedMemory": {Options: kubernetes.Options{RequestedMemory: 2 << 30}},
		"Disk":            {Options: kubernetes.Options{Disk: 10}},
		"User":            {Options: kubernetes.Options{User: -1}},
		"gateway":         {Network: providers.Network{Allow: []string{"example.com"}}},
		"Env":             {Env: map[string]string{"A": strings.Repeat("a", providers.MaxCommandSize)}},
	} {
		_, err := standIn(t, nil).Create(t.Context(), spec)
		Is(t, err, providers.ErrInvalid)
		Mentions(t, err, want)
	}
}
