package rest

import (
	"cmp"
	"crypto/tls"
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
)

// Error is a request that got no reply, or one that is not a success.
type Error struct {
	Status int // zero if there was no reply
	Header http.Header
	// Structured means that the body was a JSON object with a message, as the services' own errors are.
	Structured bool
	Code       string // its "error_code", or its "code" if that is a string
	Message    string // its "message", or else the start of the body
	RetryAfter time.Duration
	// Unsent means that this try never left, and Repeated that an earlier one may have landed.
	Unsent, Repeated bool
	// TooLong means that the reply was a success, and over the limit on its size.
	TooLong bool
	Err     error

	verbatim string // Message before redaction, which must not change what an answer proves
}

func (e *Error) Error() string {
	var parts []string
	if e.Status != 0 {
		parts = append(parts, fmt.Sprint("HTTP ", e.Status))
	}
	if e.Message != "" {
		parts = append(parts, e.Message)
	}
	if e.Err != nil {
		parts = append(parts, e.Err.Error())
	}
	return strings.Join(parts, ": ")
}

func (e *Error) Unwrap() error { return e.Err }

// Verbatim returns the message uncut and with its secrets, to tell what it proves. It must not be shown.
func (e *Error) Verbatim() string { return cmp.Or(e.verbatim, e.Message) }

// Mentions reports whether the message has any of the phrases, in any case.
func (e *Error) Mentions(phrases ...string) bool {
	for _, phrase := range phrases {
		if strings.Contains(strings.ToLower(e.Verbatim()), strings.ToLower(phrase)) {
			return true
		}
	}
	return false
}

// Says reports whether the reply is the service's own error, with this status and any of the phrases.
func (e *Error) Says(status int, phrases ...string) bool {
	return e.Structured && e.Status == status && e.Mentions(phrases...)
}

// Failure returns the *Error in err, or one with no status that wraps err.
func Failure(err error) *Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	return &Error{Err: err}
}

func transportError(err error) *Error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	opErr, isOpErr := errors.AsType[*net.OpError](err)
	dialFailed := isOpErr && opErr.Op == "dial"
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return &Error{Err: err, Unsent: dialFailed || untrusted}
}

func readError(resp *http.Response) *Error {
	defer resp.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 256<<10)) // the status stands even if the body is cut
	failure := &Error{Status: resp.StatusCode, Header: resp.Header, Message: string(body)}
	var parsed struct {
		Code      any    `json:"code"`
		ErrorCode string `json:"error_code"`
		Message   string `json:"message"`
	}
	if json.Unmarshal(body, &parsed) == nil && parsed.Message != "" {
		failure.Structured = true
		failure.Message = parsed.Message
		failure.Code = parsed.ErrorCode
		if code, ok := parsed.Code.(string); ok && failure.Code == "" {
			failure.Code = code
		}
	}
	if resp.StatusCode/100 == 3 {
		failure.Message = "a redirect, which is never followed: check the URL"
	}
	return failure
}

// RetryAfter returns the longest wait in the Retry-After headers, which may have a suffix.
func RetryAfter(header http.Header) (wait time.Duration) {
	for name, values := range header {
		if !strings.HasPrefix(name, "Retry-After") || len(values) == 0 {
			continue
		}
		if seconds, err := strconv.ParseInt(values[0], 10, 32); err == nil {
			wait = max(wait, time.Duration(seconds)*time.Second)
		} else if at, err := http.ParseTime(values[0]); err == nil {
			wait = max(wait, time.Until(at))
		}
	}
	return wait
}
