package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sandbind/sandbind/gateway"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestExecReachesAnAllowedHost(t *testing.T) {
	NeedBubblewrap(t)
	NeedProgram(t, "curl")
	c := newProcessCLI(t)
	t.Setenv("SANDBIND_UNCONFINED", "")
	server := httptest.NewServer(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }),
	)
	defer server.Close()
	host := strings.Replace(server.Listener.Addr().String(), "127.0.0.1", gateway.Localhost, 1)
	curl := []string{"--", "curl", "-s", "http://" + host}

	Equal(t, "the answer", c.out("exec"+inChat+"--allow-private "+host, curl...), "hello")
	_, stderr := c.want(0, "exec"+inChat+"--allow pypi.org", curl...)
	Contains(t, stderr, "refused: "+host+" is not among")
	c.fails(2, "mcp"+inChat+"--allow https://pypi.org", "not a URL")
}
