package sandbind_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/gateway"
	"github.com/sandbind/sandbind/internal/test/testinternet"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/toolkit"
)

// behindGateway allows every session open.example.com, and gives it a secret for api.example.com.
func behindGateway(t *testing.T) *gateway.Config {
	const token = "s3cr3t-value"
	internet := testinternet.New(t)
	internet.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%s says %t. ", r.Host, r.Header.Get("Key") == token)
	})
	cfg := internet.Behind(gateway.Config{
		Allow: gateway.Hosts("open.example.com"),
		Secrets: []gateway.Secret{{
			Name:  "TOKEN",
			Hosts: []string{"api.example.com"},
			Value: func(context.Context) (string, error) { return token, nil },
		}},
	})
	return &cfg
}

const curlAPI = `curl -sS -H "Key: $TOKEN" https://api.example.com`

func TestAGatewayLastsThroughSleepAndAChangeOfReplica(t *testing.T) {
	network := behindGateway(t)
	var isAllowed atomic.Bool
	network.RulesFor = func(context.Context, sandbind.Key) (gateway.Rules, error) {
		if isAllowed.Load() {
			return gateway.Rules{Allow: gateway.Hosts("new.example.com")}, nil
		}
		return gateway.Rules{}, nil
	}
	t.Parallel()
	for _, name := range []string{"local", "docker", "e2b"} {
		t.Run(name, func(t *testing.T) {
			isAllowed.Store(false)
			w := newRealWorld(t, testproviders.New(t, name), func(cfg *sandbind.Config) { cfg.Gateway = network })
			Contains(w, fmt.Sprint(Must(w.Tools(w.Context(), chat))(w)),
				"It reaches: api.example.com, open.example.com.", "$TOKEN, for api.example.com")
			Contains(w, w.run("1", cell(`import os, ssl, urllib.request as u
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
def ask(): return u.urlopen(u.Request('https://api.example.com', headers={'Key': os.environ['TOKEN']}), context=context).read()
ask()`)), "says true")
			Contains(w, w.run("2", shell("curl -s https://new.example.com"), shell("true")),
				"The proxy refused a request: new.example.com:443 is not among")
			id := w.sandbox().ID

			isAllowed.Store(true)
			other := w.replica(nil)
			Contains(
				w,
				other.run("3", cell("ask()"), shell("curl -s http://new.example.com")),
				"says true",
				"new.example.com says",
			)
			OK(w, w.Manager().Suspend(w.Context(), chat))
			Contains(w, w.run("4", shell(curlAPI)), "says true")
			Equal(w, "the sandbox", w.sandbox().ID, id)
		})
	}
}

func TestHooksHaveTheGateway(t *testing.T) {
	var said strings.Builder
	fetch := func(ctx context.Context, s providers.Sandbox) error {
		script := "curl -s http://open.example.com; " + curlAPI + " 2>/dev/null; echo"
		return Err(s.Exec(ctx, providers.Command{Shell: script, Stdout: &said}))
	}
	edit := func(cfg *sandbind.Config) {
		cfg.Gateway = behindGateway(t)
		cfg.Hooks.Warm = func(ctx context.Context, w lifecycle.Warming) error { return fetch(ctx, w.Sandbox) }
		cfg.Hooks.Prepare = func(ctx context.Context, p *lifecycle.Preparation) error { return fetch(ctx, p.Sandbox) }
	}
	onReal(t, []string{"docker"}, edit, func(w *world) {
		Contains(w, w.run("1", shell(curlAPI)), "says true")
		Equal(w, "what the hooks got", said.String(),
			"open.example.com says false. \nopen.example.com says false. api.example.com says true. \n")
	})
}

func TestAPreviewsServiceHasTheGateway(t *testing.T) {
	edit := func(cfg *sandbind.Config) {
		cfg.Gateway = behindGateway(t)
		cfg.Previews.URL = "http://localhost:8080"
	}
	onReal(t, onlyLocal, edit, func(w *world) {
		arguments := Must(json.Marshal(map[string]any{
			"port":    8000,
			"command": "mkdir -p /tmp/site; cd /tmp/site; " + curlAPI + " >answer; python3 -m http.server",
		}))(w)
		w.run("1", toolkit.Call{ID: "call_0", Name: toolkit.Preview, Arguments: arguments})
		OK(w, w.cfg.Provider.Delete(w.Context(), w.sandbox().ID))
		w.wantPage("/answer", "api.example.com says true. ")
	})
}

func TestAGatewayBesideAnOpenNetworkIsRefusedAtOpen(t *testing.T) {
	cfg := sandbind.Config{
		Dir:      t.TempDir(),
		Provider: fake.New(fake.Config{}).Provider("a"),
		Spec:     providers.Spec{Network: providers.Network{Open: true}},
		Gateway:  behindGateway(t),
	}
	Mentions(t, Err(sandbind.Open(t.Context(), cfg)), "would mean nothing")
}

func TestAGatewayServesAPythonThatWasAlreadyRunning(t *testing.T) {
	onReal(t, onlyLocal, nil, func(w *world) {
		Contains(w, w.run("1", cell("from urllib.request import urlopen; urlopen('data:,a').read()")), "b'a'")
		w = w.replica(func(cfg *sandbind.Config) { cfg.Gateway = behindGateway(t) })
		Contains(w, w.run("2", cell("urlopen('http://open.example.com').read()")), "open.example.com says")
	})
}
