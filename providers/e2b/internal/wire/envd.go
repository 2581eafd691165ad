package wire

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/sandbind/sandbind/providers/internal/rest"
)

// EnvdPort is where envd listens in every sandbox.
const EnvdPort = "49983"

// Envd is a client of one sandbox's daemon. It never sees the API key.
type Envd struct {
	Client      *rest.Client
	URL         string
	Host        string // if the URL is a gateway's
	SandboxID   string
	AccessToken string
	User        string // empty for the template's own
}

func (e Envd) request(method, path string) rest.Request {
	header := http.Header{
		"E2b-Sandbox-Id":           {e.SandboxID},
		"E2b-Sandbox-Port":         {EnvdPort},
		"Connect-Protocol-Version": {"1"},
		// A compressed download has no length, and without that a cut one looks whole.
		"Accept-Encoding": {"identity"},
	}
	if e.User != "" {
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(e.User+":")))
	}
	if e.AccessToken != "" {
		header.Set("X-Access-Token", e.AccessToken)
	}
	return rest.Request{
		Method:  method,
		URL:     e.URL + path,
		Host:    e.Host,
		Header:  header,
		Secrets: []string{e.AccessToken},
	}
}

func (e Envd) unary(ctx context.Context, method string, in, out any) error {
	req := e.request(http.MethodPost, method)
	req.JSON = in
	req.NoHeaderTimeout = method == "/process.Process/SendInput" // it blocks while the command's pipe is full
	_, err := e.Client.Call(ctx, req, out)
	return err
}

// Entry describes a file. For a symbolic link, Type and Mode are the target's and Size is the link's.
type Entry struct {
	Name          string      `json:"name"`
	Type          string      `json:"type"`
	Path          string      `json:"path"`
	Size          json.Number `json:"size"`
	Mode          uint32      `json:"mode"`
	Permissions   string      `json:"permissions"`
	ModifiedTime  time.Time   `json:"modifiedTime"`
	SymlinkTarget string      `json:"symlinkTarget"`
	IsSymlink     bool        `json:"isSymlink"`
}

type pathRequest struct {
	Path  string `json:"path"`
	Depth int    `json:"depth,omitempty"`
}

// Stat describes a path. The empty path is the template's working directory, or the user's home.
func (e Envd) Stat(ctx context.Context, path string) (Entry, error) {
	var reply struct{ Entry Entry }
	err := e.unary(ctx, "/filesystem.Filesystem/Stat", pathRequest{Path: path}, &reply)
	return reply.Entry, err
}

// ListDir lists one level of a directory.
func (e Envd) ListDir(ctx context.Context, path string) ([]Entry, error) {
	var reply struct{ Entries []Entry }
	err := e.unary(ctx, "/filesystem.Filesystem/ListDir", pathRequest{Path: path, Depth: 1}, &reply)
	return reply.Entries, err
}

// MakeDir makes a directory and its parents.
func (e Envd) MakeDir(ctx context.Context, path string) error {
	return e.unary(ctx, "/filesystem.Filesystem/MakeDir", pathRequest{Path: path}, &struct{}{})
}

// Remove removes a tree. The empty path would be the home directory.
func (e Envd) Remove(ctx context.Context, path string) error {
	return e.unary(ctx, "/filesystem.Filesystem/Remove", pathRequest{Path: path}, &struct{}{})
}

func (e Envd) fileRequest(method, path string) rest.Request {
	query := url.Values{"path": {path}}
	if e.User != "" {
		query.Set("username", e.User)
	}
	return e.request(method, "/files?"+query.Encode())
}

// Download streams a file.
func (e Envd) Download(ctx context.Context, path string) (io.ReadCloser, error) {
	resp, err := e.Client.Open(ctx, e.fileRequest(http.MethodGet, path))
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// Upload writes a file in place, and makes its parents.
func (e Envd) Upload(ctx context.Context, path string, content io.Reader) error {
	var written []struct{}
	err := e.Client.Upload(ctx, e.fileRequest(http.MethodPost, path), "file", content, &written)
	if err == nil && len(written) != 1 {
		return fmt.Errorf("the daemon wrote %d files, not one", len(written))
	}
	return err
}
