package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandbind/sandbind/providers"
)

// statusError is an answer of the API server's own, and not of something in between.
type statusError struct{ metav1.Status }

func (e *statusError) Error() string { return fmt.Sprintf("%.600s", e.Message) }

func statusOf(err error) metav1.Status {
	if e, ok := errors.AsType[*statusError](err); ok {
		return e.Status
	}
	return metav1.Status{}
}

// isMissing reports whether the API server said that this very object does not exist.
func isMissing(err error, kind resource, name string) bool {
	status := statusOf(err)
	if status.Reason != metav1.StatusReasonNotFound || status.Details == nil {
		return false
	}
	return status.Details.Kind == string(kind) && status.Details.Name == name
}

func isOverQuota(err error) bool { return strings.Contains(statusOf(err).Message, "exceeded quota") }

// transportError keeps only the text of a failure: a missing token file, say, would pass for a missing file in the
// sandbox. It leaves out the URL, which may be long.
func transportError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return &providers.Error{Err: ctx.Err()}
	}
	if inRequest, ok := errors.AsType[*url.Error](err); ok {
		err = inRequest.Err
	}
	network, ok := errors.AsType[*net.OpError](err)
	return &providers.Error{Err: fmt.Errorf("%.500s", err.Error()), NoEffect: ok && network.Op == "dial"}
}

// replyError gives a refusal the kind that it proves.
func replyError(reply *http.Response) error {
	e := &providers.Error{Err: fmt.Errorf("the API server's address answered %.80q", reply.Status)}
	var status metav1.Status
	err := json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(&status)
	if err == nil && status.Kind == "Status" {
		e.Err = &statusError{status}
		e.Kind = kindOf(status)
		e.NoEffect = reply.StatusCode < http.StatusInternalServerError
	}
	if reply.StatusCode == http.StatusTooManyRequests {
		seconds, _ := strconv.Atoi(reply.Header.Get("Retry-After")) // with none, the manager backs off
		e.Kind = providers.ErrCapacity
		e.NoEffect = true
		e.RetryAfter = time.Duration(seconds) * time.Second
	}
	return e
}

func kindOf(status metav1.Status) error {
	switch status.Code {
	case http.StatusUnauthorized:
		return providers.ErrUnauthorized
	case http.StatusUnprocessableEntity, http.StatusRequestEntityTooLarge:
		return providers.ErrInvalid
	case http.StatusBadRequest:
		if strings.Contains(status.Message, "denied the request") { // from an admission webhook
			return providers.ErrInvalid
		}
	case http.StatusForbidden:
		return kindOfForbidden(status.Message)
	}
	return nil
}

// kindOfForbidden tells apart the many checks that answer with 403.
func kindOfForbidden(message string) error {
	switch {
	case containsAny(message, "exceeded quota"):
		return providers.ErrCapacity
	case containsAny(message,
		"violates PodSecurity", "must specify", "RuntimeClass", "usage per", "denied the request"):
		return providers.ErrInvalid
	case containsAny(message, "being terminated", "status unknown for quota", "error looking up service account"):
		return nil // The namespace is ending, or not yet ready.
	}
	return providers.ErrUnauthorized
}

func containsAny(text string, phrases ...string) bool {
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			return true
		}
	}
	return false
}
