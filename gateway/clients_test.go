package gateway_test

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sandbind/sandbind/gateway"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// serveRegistries adds one package each for pip and npm, a repository, and a page that describes an upload.
func serveRegistries(w *world) {
	handle := func(pattern string, next http.HandlerFunc) {
		w.HandleFunc(pattern, func(rw http.ResponseWriter, r *http.Request) {
			_, password, _ := r.BasicAuth()
			if r.Host == "api.example.com" && password != token && r.Header.Get("Authorization") != "Bearer "+token {
				rw.Header().Set("WWW-Authenticate", `Basic realm="api"`)
				rw.WriteHeader(http.StatusUnauthorized)
				return
			}
			next(rw, r)
		})
	}
	handle("/moved", http.RedirectHandler("/upload", http.StatusTemporaryRedirect).ServeHTTP)
	handle("/upload", func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(rw, "got %x", sha256.Sum256(Must(io.ReadAll(r.Body))(w)))
	})
	handle("/simple/demo/", func(rw http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(rw, `<!doctype html><a href="/demo-1.0-py3-none-any.whl">demo-1.0-py3-none-any.whl</a>`)
	})
	handle("/demo-1.0-py3-none-any.whl", func(rw http.ResponseWriter, _ *http.Request) {
		wheel := zip.NewWriter(rw)
		OK(w, wheel.AddFS(files(
			"demo.py", "print('from pip')",
			"demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
			"demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			"demo-1.0.dist-info/RECORD", "",
		)))
		OK(w, wheel.Close())
	})
	handle("/demo", func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(rw, `{"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "demo", "version": "1.0.0", "dist": {"tarball": "https://%s/demo.tgz"}}}}`, r.Host)
	})
	handle("/demo.tgz", func(rw http.ResponseWriter, _ *http.Request) {
		zipped := gzip.NewWriter(rw)
		archive := tar.NewWriter(zipped)
		OK(w, archive.AddFS(files(
			"package/package.json", `{"name": "demo", "version": "1.0.0"}`,
			"package/index.js", "console.log('from npm')",
		)))
		OK(w, errors.Join(archive.Close(), zipped.Close()))
	})

	git, root := NeedProgram(w, "git"), w.TempDir()
	OK(w, exec.CommandContext(w.Context(), git, "init", "--bare", "-b", "main", root+"/demo.git").Run())
	handle("/demo.git/", (&cgi.Handler{
		Path: git,
		Args: []string{"http-backend"},
		Env:  []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=me"},
	}).ServeHTTP)
}

func files(namesAndTexts ...string) fstest.MapFS {
	all := fstest.MapFS{}
	for pair := range slices.Chunk(namesAndTexts, 2) {
		all[pair[0]] = &fstest.MapFile{Data: []byte(pair[1]), Mode: 0o644}
	}
	return all
}

func TestRealClients(t *testing.T) {
	t.Parallel()
	uploaded := fmt.Sprintf("got %x", sha256.Sum256(make([]byte, 3<<20)))
	clients := []struct{ name, needs, script, want string }{
		{"curl", "command -v curl", `head -c 3M /dev/zero >zeros
			curl -sSL -u "me:$TOKEN" -T zeros https://$HOST/moved`, uploaded},
		{"urllib", "command -v python3", `python3 -c "import urllib.request as u
print(u.urlopen(u.Request('https://$HOST/upload', bytes(3 << 20), {'Authorization': 'Bearer $TOKEN'})).read())"`, uploaded},
		{"requests", "python3 -c 'import pip._vendor.requests'", `python3 -c "from pip._vendor import requests
print(requests.post('https://$HOST/moved', bytes(3 << 20), auth=('me', '$TOKEN')).text)"`, uploaded},
		{
			"pip",
			"python3 -c 'import pip'",
			`PYTHONUSERBASE=$PWD python3 -m pip install --user --retries 0 --no-cache-dir --disable-pip-version-check \
			-i https://me:$TOKEN@$HOST/simple demo && PYTHONUSERBASE=$PWD python3 -m demo`,
			"from pip",
		},
		{
			"git",
			"command -v git",
			`git init -qb $HOST a && git -C a -c user.name=me -c user.email=me commit -q --allow-empty -m 'from git' &&
			git -C a push https://me:$TOKEN@$HOST/demo.git $HOST && git clone -b $HOST https://me:$TOKEN@$HOST/demo.git b &&
			git -C b log`,
			"from git",
		},
		{
			"npm",
			"command -v npm",
			`npm install --prefix . --cache .cache --fetch-retries 0 --no-audit --no-update-notifier --registry https://$HOST \
			--//$HOST/:_authToken=$TOKEN demo && node node_modules/demo`,
			"from npm",
		},
		{"fetch", "node --help | grep use-env-proxy", `node -e "fetch('https://$HOST/moved', {method: 'PUT',
			body: 'a'.repeat(3 << 20).replaceAll('a', '\0'), headers: {Authorization: 'Bearer $TOKEN'}}).then(r => r.text()).then(console.log)"`, uploaded},
	}
	for _, provider := range []string{"local", "docker", "kubernetes", "e2b"} {
		t.Run(provider, func(t *testing.T) {
			w := newWorld(t, provider, gateway.Config{Allow: withToken.Allow, Secrets: withToken.Secrets})
			serveRegistries(w)
			for _, client := range clients {
				t.Run(client.name, func(t *testing.T) {
					if !strings.Contains(w.sh(client.needs+" && echo is-there"), "is-there") {
						t.Skipf("in the sandbox, %q fails", client.needs)
					}
					if provider == "e2b" &&
						client.name == "pip" { // Debian's pip needs this, and only the emulator lacks it.
						client.script = "export PIP_BREAK_SYSTEM_PACKAGES=1; " + client.script
					}
					for _, host := range []string{"api.example.com", "other.example.com"} {
						Contains(t, w.sh("cd $(mktemp -d); HOST="+host+"\n"+client.script), client.want)
					}
				})
			}
		})
	}
}
