package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/sandbind/sandbind/providers/internal/rest"
)

// Toolbox is a client of one sandbox's daemon, through the proxy. It sends the same key as the API.
type Toolbox struct {
	api *API
	url string
}

// Toolbox returns the client for a sandbox behind the given proxy.
func (a *API) Toolbox(proxyURL, id string) *Toolbox {
	return &Toolbox{api: a, url: proxyURL + "/" + id}
}

func (t *Toolbox) request(method, route string, query url.Values) rest.Request {
	req := rest.Request{Method: method, URL: t.url + route, Header: t.api.header.Clone()}
	if query != nil {
		req.URL += "?" + query.Encode()
	}
	return req
}

func (t *Toolbox) call(ctx context.Context, method, route string, query url.Values, out any) error {
	_, err := t.api.client.Call(ctx, t.request(method, route, query), out)
	return err
}

// WorkDir returns where commands start.
func (t *Toolbox) WorkDir(ctx context.Context) (string, error) { return t.dir(ctx, "/work-dir") }

// HomeDir returns the home directory of the daemon's user.
func (t *Toolbox) HomeDir(ctx context.Context) (string, error) { return t.dir(ctx, "/user-home-dir") }

func (t *Toolbox) dir(ctx context.Context, route string) (string, error) {
	var reply struct{ Dir string }
	err := t.call(ctx, http.MethodGet, route, nil, &reply)
	return reply.Dir, err
}

// Script is a text that the daemon feeds to a shell on its stdin. That shell may be zsh, bash or sh.
type Script struct {
	Text string
	// Long lets it run for as long as the context lasts, and Repeatable lets it be sent again.
	Long, Repeatable bool
	Secrets          []string
}

// noStartupFiles keeps the daemon's shell from reading the user's files, which could change or end a script: zsh
// looks for .zshenv in ZDOTDIR, and bash ignores BASH_ENV in POSIX mode. Daemons before 0.167 drop these variables.
var noStartupFiles = map[string]string{"ZDOTDIR": "/dev/null", "POSIX_PEDANTIC": "1"}

const (
	// resetOptions undoes the commonest options of a startup file that was read all the same.
	resetOptions = "set +eu\n"
	// restoreVariables undoes noStartupFiles. A ZDOTDIR of the sandbox's own is in the daemon's environment.
	restoreVariables = `unset POSIX_PEDANTIC; [ "$ZDOTDIR" != /dev/null ] || unset ZDOTDIR
[ -z "$ZSH_VERSION" ] || [ ! -r /proc/$PPID/environ ] ||
eval 'for sandbind_v in ${(M)${(0)"$(</proc/$PPID/environ)"}:#ZDOTDIR=*}; do export "$sandbind_v"; done'
`
	// readInOneGo spares bash and zsh a system call for each byte of the text that follows it on their stdin.
	readInOneGo = `[ -z "$BASH_VERSION$ZSH_VERSION" ] || eval "$(</dev/stdin)"` + "\n"
)

type executeRequest struct {
	Command string            `json:"command"`
	Envs    map[string]string `json:"envs"`
	// Timeout is always 0, for none. The specification gives a request without it ten seconds.
	Timeout int `json:"timeout"`
}

// Execute runs a script, and returns its merged output, which must be UTF-8. Only that output can tell whether the
// script ran: the exit code is the shell's. Dropping the connection does not stop it.
func (t *Toolbox) Execute(ctx context.Context, script Script) (output string, err error) {
	req := t.request(http.MethodPost, "/process/execute", nil)
	command := resetOptions + readInOneGo + restoreVariables + script.Text
	req.JSON = executeRequest{Command: command, Envs: noStartupFiles}
	req.NoHeaderTimeout = script.Long
	req.Repeatable = script.Repeatable
	req.Secrets = script.Secrets
	var reply struct{ Result string }
	_, err = t.api.client.Call(ctx, req, &reply)
	return reply.Result, err
}

// FileInfo describes a file, or the target of a link.
type FileInfo struct {
	Name        string
	Size        int64
	IsDir       bool
	Mode        string // as in "-rwxr-xr-x"
	Permissions string // as in "0755"
	ModifiedAt  time.Time
}

// Info describes a path.
func (t *Toolbox) Info(ctx context.Context, path string) (info FileInfo, err error) {
	err = t.call(ctx, http.MethodGet, "/files/info", url.Values{"path": {path}}, &info)
	return info, err
}

// List lists a directory.
func (t *Toolbox) List(ctx context.Context, path string) (infos []FileInfo, err error) {
	err = t.call(ctx, http.MethodGet, "/files", url.Values{"path": {path}}, &infos)
	return infos, err
}

// MakeFolder makes a directory and its parents.
func (t *Toolbox) MakeFolder(ctx context.Context, path string) error {
	return t.call(ctx, http.MethodPost, "/files/folder", url.Values{"path": {path}, "mode": {"0755"}}, nil)
}

// Upload writes a file in place, and makes its parents. The daemon trims space from around the path.
func (t *Toolbox) Upload(ctx context.Context, path string, content io.Reader) error {
	req := t.request(http.MethodPost, "/files/bulk-upload", nil)
	return t.api.client.Upload(ctx, req, "files[0].file", content, nil, [2]string{"files[0].path", path})
}

func (t *Toolbox) download(ctx context.Context, path, byteRange string) (*http.Response, error) {
	req := t.request(http.MethodGet, "/files/download", url.Values{"path": {path}})
	req.Header.Set("Accept-Encoding", "identity")
	if byteRange != "" {
		req.Header.Set("Range", byteRange)
	}
	return t.api.client.Open(ctx, req)
}

// Download streams a file.
func (t *Toolbox) Download(ctx context.Context, path string) (io.ReadCloser, error) {
	resp, err := t.download(ctx, path, "")
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// DownloadFrom streams a growing file from an offset. At the end of the file the stream is empty.
func (t *Toolbox) DownloadFrom(ctx context.Context, path string, offset int64) (io.ReadCloser, error) {
	resp, err := t.download(ctx, path, fmt.Sprintf("bytes=%d-", offset))
	if rest.Failure(err).Status == http.StatusRequestedRangeNotSatisfiable {
		return http.NoBody, nil
	}
	if err != nil {
		return nil, err
	}
	if err := skipTo(resp, offset); err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	return resp.Body, nil
}

// skipTo makes sure that the next byte of a reply to a range request is the one at offset.
func skipTo(resp *http.Response, offset int64) error {
	if resp.StatusCode == http.StatusPartialContent {
		if !strings.HasPrefix(resp.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", offset)) {
			return errors.New("the reply is for another range than the one asked for")
		}
		return nil
	}
	// The file is empty, or something on the way ignores ranges.
	_, err := io.CopyN(io.Discard, resp.Body, offset)
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
