package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbind/sandbind/internal/test/testcluster"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestKubernetes(t *testing.T) {
	n, c := testcluster.Need(t), newCLI(t)
	t.Setenv("SANDBIND_CONFIG", filepath.Join(t.TempDir(), "sandbind.toml"))
	t.Setenv("KUBECONFIG", n.Kubeconfig())
	configure := func(settings string) {
		const format = "default_environment = 'own'\n[environments.own]\n" +
			"provider = 'kubernetes'\nnamespace = %q\ntemplate = %q\n%s"
		text := fmt.Sprintf(format, n.Name, testcluster.Image, settings)
		OK(t, os.WriteFile(os.Getenv("SANDBIND_CONFIG"), []byte(text), 0o600))
	}
	configure("processes = 100")
	c.fails(2, "doctor", "kubernetes does not take")
	configure("runtime_class = 'absent'")
	stdout, _ := c.want(1, "doctor")
	Contains(t, stdout, `"absent"`)

	configure("memory = '256m'\ntolerations = [{ key = 'sandboxes', operator = 'Exists' }]")
	Contains(t, c.out("doctor"), "kubernetes account", "enforces their closed network")
	c.stdin = "piped"
	stdout, _ = c.want(3, "exec"+inChat+"-- sh -c", "cat; id -u; exit 3")
	Equal(t, "output", stdout, "piped1000\n")
	Contains(t, n.Kubectl("get", "pods", "--selector=sandbind/part=sandbox", "-o=json"), "256Mi", `"key": "sandboxes"`)
	brief := Child(t, "cli", strings.Fields("exec"+inChat+"-- cat")...)
	brief.Stdin = strings.NewReader("piped")
	OK(t, brief.Run())
	Equal(t, "helpers that are left", c.out("exec"+inChat+"-- sh -c", "pgrep -fc '^sleep 600$'; true"), "0\n")
	c.out("destroy" + inChat)
	Equal(t, "claims", n.Kubectl("get", "pvc", "-o=name"), "")
}
