// Package testcluster lets this module's tests use the cluster that .ci/cluster starts.
package testcluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers/kubernetes"
)

// Image is what .ci/image makes, and the nodes have.
const Image = "sandbind-test"

// adminConfig is the path of the administrator's kubeconfig.
var adminConfig = os.Getenv("SANDBIND_TEST_CLUSTER")

// Available reports whether there is a cluster.
func Available() bool { return adminConfig != "" }

// Namespace is one test's own, as the provider's manifests set it up. It is deleted when the test ends.
type Namespace struct {
	Name string
	// Token is its service account's, and has the rights of the manifests' Role.
	Token string
	t     testing.TB
}

// Need returns a new namespace, or skips the test.
func Need(t testing.TB) *Namespace { return NeedNamed(t, "test") }

// NeedNamed is Need with a prefix for the name. The cluster enforces no network policy for the prefix "unenforced".
func NeedNamed(t testing.TB, prefix string) *Namespace {
	t.Helper()
	if !Available() {
		t.Skip("this test needs a Kubernetes cluster: set SANDBIND_TEST_CLUSTER to what '.ci/cluster start' prints")
	}
	n := &Namespace{Name: prefix + "-" + random.Hex(5), t: t}
	n.Apply()
	t.Cleanup(func() {
		n.Kubectl("delete", "--wait=false", "--ignore-not-found", "--namespace=default",
			"namespace/"+n.Name, "serviceaccount/"+n.Name)
	})
	n.Token = n.NewToken()
	return n
}

// Apply applies the manifests, with nothing changed but the names of the namespace and the service account.
func (n *Namespace) Apply() {
	n.t.Helper()
	manifests := strings.NewReplacer(
		": "+kubernetes.DefaultNamespace+"\n", ": "+n.Name+"\n",
		"name: sandbind\n  namespace: default", "name: "+n.Name+"\n  namespace: default",
		"name: sandbind\n    namespace: default", "name: "+n.Name+"\n    namespace: default",
	).Replace(readManifests(n.t))
	apply := n.Command("apply", "--server-side", "--validate=false", "--filename=-")
	apply.Args = apply.Args[:len(apply.Args)-1] // The manifests name their own namespaces.
	apply.Stdin = strings.NewReader(manifests)
	n.output(apply)
	testkit.Eventually(n.t, "the namespace to be ready", func() bool {
		ready := n.Kubectl("get", "--ignore-not-found", "serviceaccount/default", "resourcequota/sandbind",
			"--output=jsonpath={.items[*].kind} {.items[*].status.used.pods}")
		return strings.HasPrefix(ready, "ServiceAccount ResourceQuota ")
	})
}

func readManifests(t testing.TB) string {
	list := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/sandbind/sandbind")
	root := strings.TrimSpace(string(testkit.Must(list.Output())(t)))
	return string(testkit.Must(os.ReadFile(filepath.Join(root, "providers/kubernetes/manifests.yaml")))(t))
}

// NewToken returns another token of the service account's. The arguments are for "kubectl create token".
func (n *Namespace) NewToken(args ...string) string {
	command := n.Command(append([]string{"create", "token", n.Name}, args...)...)
	command.Args = append(command.Args, "--namespace=default")
	return n.output(command)
}

// Command returns kubectl, as the administrator, in the namespace.
func (n *Namespace) Command(args ...string) *exec.Cmd {
	dir := filepath.Dir(adminConfig)
	args = append([]string{"--kubeconfig=" + adminConfig, "--cache-dir=" + filepath.Join(dir, "cache")}, args...)
	if !strings.Contains(strings.Join(args, " "), "--namespace=") {
		args = append(args, "--namespace="+n.Name)
	}
	return exec.CommandContext(context.Background(), filepath.Join(dir, "kubectl"), args...)
}

// Kubectl runs [Namespace.Command], and returns its output.
func (n *Namespace) Kubectl(args ...string) string {
	n.t.Helper()
	return n.output(n.Command(args...))
}

// OnNode runs a shell line on the node "node-1" or "node-2", and returns its output.
func (n *Namespace) OnNode(node, line string) string {
	n.t.Helper()
	name := "sandbind-cluster-" + strings.TrimPrefix(node, "node-")
	return n.output(exec.CommandContext(context.Background(), "docker", "exec", name, "sh", "-c", line))
}

func (n *Namespace) output(command *exec.Cmd) string {
	n.t.Helper()
	var stderr strings.Builder
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		n.t.Fatalf("%v: %v: %s", command.Args, err, &stderr)
	}
	return strings.TrimSpace(string(output))
}

// Config returns a provider's config with the service account's rights. It skips the check of the network, which takes
// seconds and has tests of its own.
func (n *Namespace) Config() kubernetes.Config {
	cfg := rest.AnonymousClientConfig(testkit.Must(clientcmd.BuildConfigFromFlags("", adminConfig))(n.t))
	cfg.BearerToken = n.Token
	return kubernetes.Config{REST: cfg, Namespace: n.Name, Image: Image, SkipNetworkCheck: true}
}

// Provider returns a provider with [Namespace.Config], after any edits.
func (n *Namespace) Provider(edits ...func(*kubernetes.Config)) *kubernetes.Provider {
	cfg := n.Config()
	for _, edit := range edits {
		edit(&cfg)
	}
	return testkit.Must(kubernetes.New(cfg))(n.t)
}

// Kubeconfig writes a file with the service account's credentials, and returns its path.
func (n *Namespace) Kubeconfig() string {
	cfg := testkit.Must(clientcmd.LoadFromFile(adminConfig))(n.t)
	for _, user := range cfg.AuthInfos {
		user.Token = n.Token
	}
	path := filepath.Join(n.t.TempDir(), "kubeconfig")
	testkit.OK(n.t, clientcmd.WriteToFile(*cfg, path))
	return path
}

// FindWayOut returns a shell line that prints something if a sandbox can connect to the cluster's own API server.
func (n *Namespace) FindWayOut() string {
	address := strings.Replace(strings.TrimPrefix(n.Config().REST.Host, "https://"), ":", "/", 1)
	return fmt.Sprintf("timeout 1 bash -c ': </dev/tcp/%s && echo connected' 2>/dev/null; true", address)
}
