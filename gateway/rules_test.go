package gateway_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/gateway"
	"github.com/sandbind/sandbind/internal/test/testinternet"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
)

func TestOnlyTheNamedHostsAndPortsAreReached(t *testing.T) {
	w := onLocal(t, gateway.Config{
		Allow: gateway.Hosts("A.example.com.", "*.wild.test", "ports.test:8080"),
		RulesFor: func(_ context.Context, key binding.Key) (gateway.Rules, error) {
			return gateway.Rules{Allow: gateway.Hosts(key.Tenant + ".test")}, nil
		},
		Decide: func(_ context.Context, _ binding.Key, host string, _ int) bool { return host == "asked.test" },
	})
	for _, address := range []string{
		"http://b.example.com", "https://example.com", "http://wild.test", "http://notwild.test", "http://a.example.com:22",
		"http://a.example.com.other.test", "http://ports.test", "http://other.test", "http://" + testinternet.Public,
	} {
		Contains(t, w.get(address), "is not among the hosts")
	}
	w.wantDialled()
	for _, address := range []string{
		"https://a.example.com", "http://A.EXAMPLE.com.", "http://x.y.wild.test", "http://ports.test:8080",
		"http://acme.test", "http://asked.test",
	} {
		Contains(t, w.get(address), "200 hello")
	}
	Contains(t, w.record(),
		"{Key:"+chat.String()+" Host:other.test Port:80 Verdict:refused Rule: Reason:other.test:80 is not",
		"Host:x.y.wild.test Port:80 Verdict:allowed Rule:*.wild.test Reason: Secrets:[] Sent:0 Received:24}",
		"Host:a.example.com Port:443 Verdict:allowed", "Rule:callback")
}

func TestNoSpellingOfAPrivateAddressIsReached(t *testing.T) {
	always := func(context.Context, binding.Key, string, int) bool { return true }
	w := onLocal(t, gateway.Config{Allow: gateway.Hosts("*:*"), Decide: always})
	private := []string{
		"127.0.0.1", "127.9.9.9", "0.0.0.0", "10.0.0.1", "172.17.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1",
		"198.18.0.1", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1", "fc00::1", "fec0::1", "ff02::1",
		"::ffff:127.0.0.1", "::ffff:a00:1", "::10.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:a00:1::", "2001::1",
	}
	for _, address := range private {
		w.Answer("inside.test", []string{address})
		Contains(t, w.get("http://inside.test"), "403 sandbind: inside.test has a private address")
		Contains(t, w.get("https://inside.test"), "sandbind: inside.test has a private address")
		if strings.Contains(address, ":") {
			address = "[" + address + "]"
		}
		_, status := w.connect(address + ":443")
		Contains(t, status, "403", "private address")
	}
	for _, spelling := range []string{
		"2130706433", "0x7f000001", "0177.0.0.1", "127.1", "0x7f.1", "127.0.0.1.", "127.000.000.001", "0", "１２７.0.0.1",
		"[fe80::1%25eth0]", "[0:0:0:0:0:ffff:7f00:1]", "%31%32%37.0.0.1", "example.com@127.0.0.1", "",
	} {
		_, tunnel := w.connect(spelling + ":80")
		_, plain := w.send("GET http://" + spelling + "/ HTTP/1.1\r\nHost: example.com\r\n\r\n")
		if !strings.HasPrefix(tunnel, "HTTP/1.1 40") || spelling != "" && !strings.HasPrefix(plain, "HTTP/1.1 40") {
			t.Errorf("%q gave %q and %q", spelling, tunnel, plain)
		}
		if spelling != "" {
			w.wantDialled()
		}
	}
}

func TestTheAddressThatWasCheckedIsTheOneDialled(t *testing.T) {
	w := onLocal(
		t,
		gateway.Config{Allow: append(gateway.Hosts("*"), gateway.Rule{Host: "db.test:5000", Private: true})},
	)
	w.Answer("changing.test", []string{"10.0.0.1", testinternet.Public}, []string{"10.0.0.1"})
	Contains(t, w.get("http://changing.test"), "200")
	Contains(t, w.get("https://changing.test"), "private address")
	w.wantDialled(testinternet.Public + ":80")

	w.Answer("db.test", []string{"10.0.0.2"})
	Contains(t, w.get("http://db.test:5000"), "200")
	Contains(t, w.get("http://db.test"), "private address")
	w.wantDialled("10.0.0.2:5000")

	Contains(t, w.get("http://"+gateway.Localhost), "private address")
	w.Answer("translated.test", []string{"64:ff9b::808:808"})
	Contains(t, w.get("http://translated.test"), "200")

	w.Answer("none.test", nil)
	Equal(t, "an unknown name", w.get("http://none.test"), "502 sandbind: none.test could not be resolved\n")
}

func TestATunnelIsOnlyForItsHost(t *testing.T) {
	w := onLocal(t, gateway.Config{
		Allow:   gateway.Hosts("plain.example.com"),
		Secrets: []gateway.Secret{secret("TOKEN", token, "api.example.com")},
	})
	trusting := w.client.Transport.(*http.Transport).TLSClientConfig
	for _, host := range []string{"plain.example.com", "api.example.com"} {
		for name, isValid := range map[string]bool{host: true, "other.example.com": false} {
			conn, _ := w.connect(host + ":443")
			cfg := trusting.Clone()
			cfg.ServerName = name
			Equal(t, "a handshake for "+name, tls.Client(conn, cfg).HandshakeContext(t.Context()) == nil, isValid)
		}
	}
	Contains(t, w.get("https://api.example.com", "Host: other.example.com"), "403", "Host is not api.example.com:443")

	conn, _ := w.connect("plain.example.com:80")
	Must(conn.Write([]byte("GET / HTTP/1.1\r\nHost: other.example.com\r\n\r\n")))(t)
	answer := make([]byte, 12)
	Must(conn.Read(answer))(t)
	Equal(t, "plain HTTP in a tunnel", string(answer), "HTTP/1.1 403")

	w.HandleFunc(
		"other.example.com/",
		func(http.ResponseWriter, *http.Request) { t.Error("the other host was reached") },
	)
	_, status := w.send("GET http://plain.example.com/ HTTP/1.1\r\nHost: other.example.com\r\n\r\n")
	Contains(t, status, "200")
	Contains(t, w.record(), "handshake does not name plain.example.com", "handshake does not name api.example.com")
}

func TestMethodsAndPaths(t *testing.T) {
	rule := gateway.Rule{Host: "api.example.com", Methods: []string{"get"}, Paths: []string{"/v1/open"}}
	w := onLocal(t, gateway.Config{Allow: []gateway.Rule{rule}})
	const site = "https://api.example.com"
	for _, path := range []string{
		"/", "/v1/opened", "/v1/open/../shut", "/v1/open/%2e%2e/shut", "/v1/open/%252e%252e/shut", "/v1/open/..;/shut",
		"/v1%2fopen/a", `/v1/open/..%5cshut`, "//v1/open",
	} {
		Contains(t, w.get(site+path), "403", "only get /v1/open")
	}
	Contains(t, w.ask("DELETE", site+"/v1/open"), "403")
	w.wantDialled()

	w.HandleFunc("/v1/open/", func(rw http.ResponseWriter, r *http.Request) {
		Must(rw.Write([]byte(r.RequestURI + r.Header.Get("X-Http-Method-Override"))))(t)
	})
	Equal(
		t,
		"an answer",
		w.get(site+"/v1/open/a%2Fb?c=;d", "X-HTTP-Method-Override: DELETE"),
		"200 /v1/open/a%2Fb?c=;d",
	)
}

func TestABadRuleIsRefusedWithItsCause(t *testing.T) {
	for want, cfg := range map[string]gateway.Config{
		"not a URL":         {Allow: gateway.Hosts("https://user:" + token + "@pypi.org")},
		"no valid port":     {Allow: gateway.Hosts("pypi.org:0")},
		"in ASCII":          {Allow: gateway.Hosts("py*.org")},
		"needs Private":     {Allow: gateway.Hosts("10.0.0.1")},
		"sandbox itself":    {Allow: []gateway.Rule{{Host: "localhost:80", Private: true}}},
		"must name one":     {Allow: []gateway.Rule{{Host: "*.internal", Private: true}}},
		"is not plain":      {Allow: []gateway.Rule{{Host: "a.test", Paths: []string{"/v1/*"}}}},
		"not one word":      {Allow: []gateway.Rule{{Host: "a.test", Methods: []string{"GET, POST"}}}},
		"would go to any":   {Secrets: []gateway.Secret{secret("A", token, "*.com")}},
		"a Value and Hosts": {Secrets: []gateway.Secret{secret("A", token)}},
		"Name must be":      {Secrets: []gateway.Secret{secret(token, "A", "a.test")}},
		"under 32 bytes":    {Key: []byte("short")},
		"negative":          {MaxBytes: -1},
	} {
		err := Err(gateway.New(t.Context(), nil, cfg))
		Is(t, err, providers.ErrInvalid)
		Mentions(t, err, want)
		wantNoSecret(t, err.Error())
	}
}

func TestASandboxThatTheGatewayCannotHoldIsRefused(t *testing.T) {
	t.Parallel()
	open := providers.Spec{Network: providers.Network{Open: true}}
	for provider, want := range map[string]error{
		"local":   providers.ErrInvalid,
		"docker":  providers.ErrInvalid,
		"e2b":     providers.ErrInvalid,
		"daytona": errors.ErrUnsupported,
	} {
		t.Run(provider, func(t *testing.T) {
			m := newManager(t, provider, open)
			lease := Must(m.Acquire(t.Context(), chat))(t)
			defer lease.Release()
			g := Must(gateway.New(t.Context(), m, testinternet.New(t).Behind(gateway.Config{})))(t)
			Is(t, Err(g.Serve(t.Context(), lease)), want)
		})
	}
}

func TestAPanicOrACutAnswerIsOnRecord(t *testing.T) {
	crash := func(context.Context, binding.Key, string, int) bool { panic("a bug") }
	w := onLocal(t, gateway.Config{Allow: gateway.Hosts("example.com"), Decide: crash})
	w.HandleFunc("/cut", func(rw http.ResponseWriter, _ *http.Request) { rw.Header().Set("Content-Length", "1000") })
	for _, address := range []string{"http://a.test", "https://a.test", "http://example.com/cut"} {
		Contains(t, w.get(address), "EOF")
	}
	Contains(t, w.record(), "a bug", "Port:80 Verdict:failed", "Port:443 Verdict:failed", "example.com:80 was cut off")
}
