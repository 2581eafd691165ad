package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"filippo.io/age"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/internal/test/testservers"
	"github.com/sandbind/sandbind/providers/e2b/e2btest"
)

func TestMain(m *testing.M) {
	Roles(map[string]func([]string) error{"main": func([]string) error {
		main()
		return nil
	}})
	os.Exit(m.Run())
}

func TestTheGuideShowsThisProgram(t *testing.T) {
	_, code, _ := strings.Cut(string(Must(os.ReadFile("main.go"))(t)), "\n")
	Contains(t, string(Must(os.ReadFile("../../docs/guide.md"))(t)), "```go\n"+code+"```")
}

// replica is a process of this program.
type replica struct {
	*testing.T
	address string
	stop    func()
}

func start(t *testing.T) replica {
	r := replica{T: t, address: fmt.Sprint("127.0.0.1:", testproviders.FreePort(t))}
	child := Child(t, "main")
	child.Env = append(child.Env, "LISTEN="+r.address)
	child.Stderr = t.Output()
	OK(t, child.Start())
	r.stop = func() {
		OK(t, child.Process.Signal(syscall.SIGTERM))
		OK(t, child.Wait())
	}
	Eventually(t, "the replica to listen", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", r.address)
		return err == nil && conn.Close() == nil
	})
	return r
}

func (r replica) do(method, path, body string) string {
	request := Must(
		http.NewRequestWithContext(r.Context(), method, "http://"+r.address+path, strings.NewReader(body)),
	)(
		r,
	)
	request.Header.Set("X-User", "acme")
	response, err := http.DefaultClient.Do(request)
	OK(r, err)
	defer response.Body.Close()
	return fmt.Sprintf("%d %s", response.StatusCode, Must(io.ReadAll(response.Body))(r))
}

func TestAConversationOutlivesAReplica(t *testing.T) {
	NeedBubblewrap(t)
	NeedProgram(t, "/usr/bin/python3")
	service := Must(e2btest.New(e2btest.Config{}))(t)
	t.Cleanup(func() { OK(t, service.Close()) })
	account := service.ClientConfig()
	for name, value := range map[string]string{
		"DATABASE_URL":    testservers.Postgres(t).URL,
		"BACKUPS_URL":     "file://" + t.TempDir(),
		"BACKUP_KEY":      Must(age.GenerateX25519Identity())(t).String(),
		"PREVIEWS_URL":    "https://previews.example",
		"IMAGE":           "",
		"E2B_API_KEY":     account.APIKey,
		"E2B_API_URL":     account.APIURL,
		"E2B_SANDBOX_URL": account.SandboxURL,
	} {
		t.Setenv(name, value)
	}

	first := start(t)
	second := start(t)
	defer second.stop()
	Contains(t, first.do("POST", "/chats/a/messages/1", `{"code": "x = 41; x"}`), "200 41")
	first.stop()
	Contains(t, second.do("POST", "/chats/a/messages/2", `{"code": "x + 1"}`), "200 42")
	Contains(t, second.do("DELETE", "/chats/a", ""), "200 Deleted")
	Contains(t, second.do("POST", "/chats/a/messages/3", `{"code": "x"}`), "409 ", "deleted")
}
