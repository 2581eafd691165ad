package gateway_test

import (
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/sandbind/sandbind/gateway"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

const api = "https://api.example.com"

var withToken = gateway.Config{
	Allow:   gateway.Hosts("other.example.com"),
	Secrets: []gateway.Secret{secret("TOKEN", token+"\n", "api.example.com")},
}

func wantNoSecret(t testing.TB, text string) {
	t.Helper()
	forms := []string{"s3cr3t"}
	for _, before := range []string{"", "a", "ab"} {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(before + token))[4:12])
	}
	for _, form := range forms {
		if strings.Contains(strings.ToLower(text), strings.ToLower(form)) {
			t.Errorf("%q holds the secret", text)
		}
	}
}

func basic(credentials string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
}

func TestASecretGoesOnlyIntoTheHeadersOfItsOwnRequests(t *testing.T) {
	limited := secret("LIMITED", token, "api.example.com")
	limited.Methods = []string{"PUT"}
	w := onLocal(t, gateway.Config{Allow: withToken.Allow, Secrets: append(withToken.Secrets[:1:1], limited)})
	w.HandleFunc("/check", func(rw http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		body := Must(io.ReadAll(r.Body))(t)
		fmt.Fprint(
			rw,
			r.Header.Get("Key") == "Bearer "+token,
			password == token,
			strings.Contains(r.URL.RawQuery+string(body), "s3cr3t"),
		)
	})
	w.Handle("/away", http.RedirectHandler("https://other.example.com/check", http.StatusTemporaryRedirect))
	w.Handle("/refused", http.RedirectHandler("https://refused.example.com/check", http.StatusFound))
	placeholder := w.variable("TOKEN")
	key := "Key: Bearer " + placeholder

	Equal(t, "headers", w.get(api+"/check?"+placeholder, key, basic("me:"+placeholder)), "200 true true false")
	Equal(t, "another host", w.get("https://other.example.com/check", key), "200 false false false")
	Contains(t, w.get("http://api.example.com/check", key), "403", "only over HTTPS")
	Contains(t, w.get(api+"/check", "Key: "+w.variable("LIMITED")), "403", "LIMITED is not for that method")
	Contains(t, w.ask("PUT", api+"/check", "Key: Bearer "+w.variable("LIMITED")), "200 true")

	NeedProgram(t, "curl")
	const curl = `curl -sS --location-trusted -H "Key: Bearer $TOKEN" -u "me:$TOKEN" -d "$TOKEN" ` + api
	Equal(t, "a body", w.sh(curl+"/check"), "true true false")
	Equal(t, "a redirect", w.sh(curl+"/away"), "false false false")
	Contains(t, w.sh(curl+"/refused"), "403")
	wantNoSecret(t, w.sh("env; cat /proc/*/environ; grep -rs s3c[r]3t /workspace /tmp /var/tmp $HOME"))
	Contains(t, w.record(), "Rule:api.example.com Reason: Secrets:[TOKEN]")
	wantNoSecret(t, w.record())
}

func TestAnEchoOfASecretIsMasked(t *testing.T) {
	w := onLocal(t, withToken)
	echo := func(rw io.Writer, r *http.Request) {
		value := r.Header.Get("Key")
		quoted, _ := json.Marshal(value)
		fmt.Fprintln(
			rw,
			value,
			string(quoted),
			url.QueryEscape(value),
			html.EscapeString(value),
			r.Header["Authorization"],
		)
		for _, before := range []string{"", "a", "ab"} {
			fmt.Fprintln(rw, base64.StdEncoding.EncodeToString([]byte(before+value+"after")))
		}
		fmt.Fprint(rw, "the end s3")
	}
	for path, handle := range map[string]http.HandlerFunc{
		"/plain": func(rw http.ResponseWriter, r *http.Request) { echo(rw, r) },
		"/gzip": func(rw http.ResponseWriter, r *http.Request) {
			rw.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(rw)
			defer zipped.Close()
			echo(zipped, r)
		},
		"/bytewise": func(rw http.ResponseWriter, r *http.Request) {
			var all strings.Builder
			echo(&all, r)
			for _, b := range []byte(all.String()) {
				Must(rw.Write([]byte{b}))(t)
				rw.(http.Flusher).Flush()
			}
		},
		"/range": func(rw http.ResponseWriter, r *http.Request) {
			var all strings.Builder
			echo(&all, r)
			http.ServeContent(rw, r, "", time.Time{}, strings.NewReader(all.String()))
		},
	} {
		w.HandleFunc(path, handle)
		placeholder := w.variable("TOKEN")
		answer := w.get(api+path, "Key: "+placeholder, basic("me:"+placeholder), "Range: bytes=0-7")
		Contains(
			t,
			answer,
			"200 "+placeholder+` "`+placeholder,
			strings.TrimPrefix(basic("me:"+placeholder), "Authorization: "),
			"the end s3",
		)
		wantNoSecret(t, answer)
	}

	w.HandleFunc("/headers", func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Echo", r.Header.Get("Key"))
		rw.WriteHeader(http.StatusEarlyHints)
		rw.Header().Set("Trailer", "Late")
		fmt.Fprint(rw, "body")
		rw.Header().Set("Late", r.Header.Get("Key"))
	})
	w.HandleFunc("/brotli", func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Content-Encoding", "br")
		echo(rw, r)
	})
	w.HandleFunc("/broken", func(rw http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(rw).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "%s\r\n\r\n", r.Header.Get("Key"))
	})
	NeedProgram(t, "curl")
	answers := w.sh(`for p in headers brotli broken; do curl -si --raw -H "Key: $TOKEN" ` + api + `/$p; done`)
	Contains(t, answers, "Echo: sandbind_", "could not be masked", "gave no valid answer")
	wantNoSecret(t, answers+w.record())
}

func TestWebSockets(t *testing.T) {
	w := onLocal(t, withToken)
	w.HandleFunc("/socket", func(rw http.ResponseWriter, r *http.Request) {
		conn := Must(
			websocket.Accept(rw, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover}),
		)(
			t,
		)
		defer func() { _ = conn.CloseNow() }()
		conn.SetReadLimit(-1)
		for {
			kind, message, err := conn.Read(r.Context())
			if err != nil {
				return
			}
			fragments := Must(conn.Writer(r.Context(), kind))(t)
			key := r.Header.Get("Key")
			for _, fragment := range []string{string(message), key[:3], key[3:]} {
				Must(io.WriteString(fragments, fragment))(t)
			}
			OK(t, fragments.Close())
		}
	})
	placeholder := w.variable("TOKEN")
	for _, site := range []string{api, "https://other.example.com", "http://other.example.com"} {
		//nolint:bodyclose // The connection owns the body.
		conn, _, err := websocket.Dial(t.Context(), site+"/socket", &websocket.DialOptions{
			HTTPClient:      w.client,
			HTTPHeader:      http.Header{"Key": {placeholder}},
			CompressionMode: websocket.CompressionContextTakeover,
		})
		OK(t, err)
		conn.SetReadLimit(-1)
		for _, size := range []int{0, 200, 100_000} {
			message := strings.Repeat("a", size)
			OK(t, conn.Write(t.Context(), websocket.MessageText, []byte(message)))
			_, answer, err := conn.Read(t.Context())
			OK(t, err)
			Equal(t, "the echo", string(answer), message+placeholder)
		}
		OK(t, conn.CloseNow())
	}
}

func TestARotationTakesEffectOnTheNextRequest(t *testing.T) {
	var reads atomic.Int64
	rotating := secret("TOKEN", "", "api.example.com")
	rotating.Value = func(context.Context) (string, error) {
		if n := reads.Add(1); n < 3 {
			return fmt.Sprint("s3cr3t-", n), nil
		}
		return "", errors.New("the vault is sealed")
	}
	w := onLocal(t, gateway.Config{Secrets: []gateway.Secret{rotating}})
	var seen []string
	w.HandleFunc("/history", func(rw http.ResponseWriter, r *http.Request) {
		seen = append(seen, r.Header.Get("Key"))
		fmt.Fprint(rw, seen)
	})
	placeholder := w.variable("TOKEN")
	w.get(api+"/history", "Key: "+placeholder)
	w.connection.Close()
	w.connection = Must(w.gateway.Serve(t.Context(), w.lease))(t)
	Equal(t, "the echo", w.get(api+"/history", "Key: "+placeholder), fmt.Sprintf("200 [%s %[1]s]", placeholder))
	Equal(t, "a failed read", w.get(api+"/history"), "502 sandbind: the secret TOKEN is not available\n")
	Contains(t, w.record(), "the vault is sealed")
	Equal(t, "what the server got", fmt.Sprint(seen), "[s3cr3t-1 s3cr3t-2]")
}

func TestASecretForAPrivateAddress(t *testing.T) {
	w := onLocal(t, gateway.Config{
		Allow:   []gateway.Rule{{Host: "10.0.0.5", Private: true}},
		Secrets: []gateway.Secret{secret("TOKEN", token, "10.0.0.5", "10.0.0.6")},
	})
	w.HandleFunc(
		"/check",
		func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, r.Header.Get("Key") == token) },
	)
	Equal(t, "a named address", w.get("http://10.0.0.5/check", "Key: "+w.variable("TOKEN")), "200 true")
	Contains(t, w.get("https://10.0.0.6/check"), "private address")
	Contains(t, w.get("https://10.0.0.5/check"), "certificate of 10.0.0.5:443 is not valid")
}

func TestWhatCouldNotBeMaskedRightlyIsRefused(t *testing.T) {
	w := onLocal(t, gateway.Config{Secrets: []gateway.Secret{
		secret("SHORT", "admin", "short.example.com"),
		secret("ACCENT", "s3cr3t-päss", "accent.example.com"),
		secret("TOKEN", token, "api.example.com"),
	}})
	Contains(t, w.get("https://short.example.com"), "SHORT is not available")
	Contains(t, w.get("https://accent.example.com"), "ACCENT is not available")
	_, status := w.send("GET " + api + "/ HTTP/1.0\r\n\r\n")
	Contains(t, status, "403")
	w.wantDialled()

	w.HandleFunc("/size", func(rw http.ResponseWriter, r *http.Request) {
		Equal(t, "the encoding for a HEAD", r.Header.Get("Accept-Encoding"), "identity")
		rw.WriteHeader(http.StatusNoContent)
	})
	Contains(t, w.ask("HEAD", api+"/size"), "204")
	Contains(t, w.record(), "8 or more printable ASCII")
}
