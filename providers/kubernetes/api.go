package kubernetes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// resource is a kind of object, by its name in URLs.
type resource string

const (
	namespaces resource = "namespaces"
	claims     resource = "persistentvolumeclaims"
	pods       resource = "pods"
	secrets    resource = "secrets"
	policies   resource = "networkpolicies"
)

const (
	requestTimeout = time.Minute
	maxReply       = 64 << 20
)

// api calls the API server in one namespace. client-go's typed client would add over 30 MB to a program.
type api struct {
	client    *http.Client
	server    *url.URL
	namespace string
}

func newAPI(cfg *rest.Config, namespace string) (*api, error) {
	cfg = rest.CopyConfig(cfg)
	cfg.Timeout = 0 // It would cut commands short.
	if cfg.UserAgent == "" {
		cfg.UserAgent = "sandbind"
	}
	server, _, err := rest.DefaultServerUrlFor(cfg)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(cfg)
	if err != nil {
		return nil, err
	}
	// The transport would add the credentials to a request for any host.
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client := &http.Client{Transport: transport, CheckRedirect: noRedirects}
	return &api{client: client, server: server, namespace: namespace}, nil
}

// url returns the address of a kind of object, or with a path, of what is below it.
func (a *api) url(kind resource, query url.Values, path ...string) string {
	var u *url.URL
	switch kind {
	case namespaces:
		u = a.server.JoinPath("api/v1/namespaces")
	case policies:
		u = a.server.JoinPath("apis/networking.k8s.io/v1/namespaces", a.namespace, string(kind))
	default:
		u = a.server.JoinPath("api/v1/namespaces", a.namespace, string(kind))
	}
	u = u.JoinPath(path...)
	u.RawQuery = query.Encode()
	return u.String()
}

// call sends body, and decodes the reply into out. Either may be nil.
func (a *api) call(ctx context.Context, method, address string, body, out any) error {
	if err := providerkit.CheckContext(ctx); err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := newRequest(limited, method, address, body)
	if err != nil {
		return hosted.MarkNoEffect(err)
	}
	reply, err := a.client.Do(request)
	if err != nil {
		return transportError(ctx, err)
	}
	defer reply.Body.Close()
	if reply.StatusCode >= http.StatusMultipleChoices {
		return replyError(reply)
	}
	if out == nil {
		out = new(struct{})
	}
	if err := json.NewDecoder(io.LimitReader(reply.Body, maxReply)).Decode(out); err != nil {
		return transportError(ctx, fmt.Errorf("reading the API server's reply: %w", err))
	}
	return nil
}

func newRequest(ctx context.Context, method, address string, body any) (*http.Request, error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, address, &encoded)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", string(types.MergePatchType))
	}
	return request, nil
}

// get reads an object. It is not found only if the API server says so of that very object.
func (a *api) get(ctx context.Context, kind resource, name string, out any) (found bool, _ error) {
	err := a.call(ctx, http.MethodGet, a.url(kind, nil, name), nil, out)
	if isMissing(err, kind, name) {
		return false, nil
	}
	return err == nil, hosted.MarkNoEffect(err)
}

func (a *api) list(ctx context.Context, kind resource, query url.Values, out any) error {
	return hosted.MarkNoEffect(a.call(ctx, http.MethodGet, a.url(kind, query), nil, out))
}

// create makes an object, and updates it from the reply. It reports whether one of that name was there already.
func (a *api) create(ctx context.Context, kind resource, object metav1.Object) (existed bool, _ error) {
	err := a.call(ctx, http.MethodPost, a.url(kind, nil), object, object)
	if statusOf(err).Reason == metav1.StatusReasonAlreadyExists {
		return true, nil
	}
	if isOverQuota(err) { // The quota is checked before the name.
		if found, _ := a.get(ctx, kind, object.GetName(), nil); found {
			return true, nil
		}
	}
	return false, err
}

// setLabel sets a label of an object, and of no other that has taken its name.
func (a *api) setLabel(ctx context.Context, kind resource, object metav1.Object, name, value string) error {
	patch := map[string]any{
		"metadata": map[string]any{"uid": object.GetUID(), "labels": map[string]string{name: value}},
	}
	return a.call(ctx, http.MethodPatch, a.url(kind, nil, object.GetName()), patch, nil)
}

// delete begins the removal of an object, and of no other that has taken its name. It succeeds if that has gone.
// It never forces, since the containers of a Pod that is deleted by force may run on.
func (a *api) delete(ctx context.Context, kind resource, object metav1.Object) error {
	var options metav1.DeleteOptions
	if uid := object.GetUID(); uid != "" {
		options.Preconditions = &metav1.Preconditions{UID: &uid}
	}
	err := a.call(ctx, http.MethodDelete, a.url(kind, nil, object.GetName()), options, nil)
	if isMissing(err, kind, object.GetName()) || statusOf(err).Reason == metav1.StatusReasonConflict {
		return nil
	}
	return err
}

// awaitChange waits for at most limit, and reports whether a Pod has changed since it was read.
func (a *api) awaitChange(ctx context.Context, pod *corev1.Pod, limit time.Duration) (changed bool, _ error) {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	query := url.Values{
		"watch":           {"true"},
		"fieldSelector":   {"metadata.name=" + pod.Name},
		"resourceVersion": {pod.ResourceVersion},
	}
	var event struct{ Type string }
	err := a.list(limited, pods, query, &event)
	if err == nil && event.Type != "ERROR" {
		return true, nil
	}
	if errors.Is(err, providers.ErrUnauthorized) {
		return false, err
	}
	// The caller reads the Pod again, which shows any fault that lasts. The pause keeps that from spinning.
	select {
	case <-limited.Done():
	case <-time.After(time.Second):
	}
	return false, ctx.Err()
}
