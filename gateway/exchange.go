package gateway

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"
	"sync/atomic"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// problem is why a request went no further. Its text is for the sandbox's code and the model.
type problem struct {
	verdict Verdict
	text    string
}

func (p *problem) Error() string { return p.text }

func refusef(format string, args ...any) error {
	return &problem{Refused, fmt.Sprintf(format, args...)}
}
func failf(format string, args ...any) error { return &problem{Failed, fmt.Sprintf(format, args...)} }

func (p *problem) status() int {
	if p.verdict == Refused {
		return http.StatusForbidden
	}
	return http.StatusBadGateway
}

// exchange is one request or tunnel, on its way to becoming a [Decision].
type exchange struct {
	*Connection
	target   target
	policy   *policy
	rule     string
	secrets  []string
	isHTTP10 bool

	sent, received atomic.Int64
	problem        atomic.Pointer[problem]
}

func (c *Connection) begin(t target) *exchange { return &exchange{Connection: c, target: t} }

func (x *exchange) end() {
	if x.gateway.cfg.OnDecision == nil {
		return
	}
	d := Decision{
		Key:      x.key,
		Host:     x.target.host,
		Port:     x.target.port,
		Verdict:  Allowed,
		Rule:     x.rule,
		Secrets:  x.secrets,
		Sent:     x.sent.Load(),
		Received: x.received.Load(),
	}
	if p := x.problem.Load(); p != nil {
		d.Verdict = p.verdict
		d.Reason = p.text
	}
	x.gateway.cfg.OnDecision(d)
}

// notePanic must be deferred. It ends the request, as a server would, but with a record of why.
func (x *exchange) notePanic() {
	switch cause := recover(); cause {
	case nil:
		return
	case http.ErrAbortHandler:
		_ = x.note(failf("the answer of %v was cut off", x.target))
	default:
		x.warn("a gateway's callback panicked", fmt.Errorf("%v\n%s", cause, debug.Stack()))
		_ = x.note(failf("the application has failed"))
	}
	panic(http.ErrAbortHandler)
}

// decide returns the rules that name the target. If it is the callback that allows it, that is one with no limits.
func (x *exchange) decide(ctx context.Context) (rules []rule, err error) {
	if x.target == (target{}) {
		return nil, refusef("that is no valid host and port")
	}
	if err := x.spend(0); err != nil {
		return nil, err
	}
	x.policy, err = x.currentPolicy(ctx)
	if err != nil {
		return nil, err
	}
	rules = x.policy.rulesFor(x.target)
	if ask := x.gateway.cfg.Decide; len(rules) == 0 && ask != nil && ask(ctx, x.key, x.target.host, x.target.port) {
		rules = []rule{{Rule: Rule{Host: "callback"}}}
	}
	if len(rules) == 0 {
		return nil, refusef("%v is not among the hosts that this sandbox may reach", x.target)
	}
	x.rule = rules[0].Host
	return rules, nil
}

// maxTold bounds the refusals that one lease tells the model of.
const maxTold = 8

// note keeps an exchange's first problem, and tells the model of a refusal. The text of any other error is not for the
// sandbox, since it may quote a server.
func (x *exchange) note(err error) *problem {
	p, ok := errors.AsType[*problem](err)
	switch {
	case ok:
	case errors.As(err, new(*tls.CertificateVerificationError)):
		p = &problem{Failed, fmt.Sprintf("the certificate of %v is not valid", x.target)}
	case errors.Is(err, context.Canceled):
		p = &problem{Failed, fmt.Sprintf("the request to %v was given up", x.target)}
	default:
		p = &problem{Failed, fmt.Sprintf("%v gave no valid answer", x.target)}
	}
	if !x.problem.CompareAndSwap(nil, p) {
		return x.problem.Load()
	}
	if p.verdict == Refused && x.isNews(p.text) {
		notice := wire.Notice{
			ID:   fmt.Sprintf("%.8x", sha256.Sum256([]byte(p.text))),
			Text: "The proxy refused a request: " + p.text + ".",
		}
		_, _ = guest.Do(x.ctx, x.sandbox, wire.Notify, notice, guest.Options{}) // The code is told in any case.
	}
	return p
}

func (c *Connection) isNews(text string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lease == nil || c.told[text] || len(c.told) == maxTold {
		return false
	}
	c.told[text] = true
	return true
}

// writeProblem answers on a bare connection. The text is in the status line too, which is all that most clients show of
// a proxy's answer.
func (x *exchange) writeProblem(conn io.Writer, err error) {
	p := x.note(err)
	text := "sandbind: " + p.text
	_, _ = fmt.Fprintf(
		conn,
		"HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%[2]s\n",
		p.status(),
		text,
		len(text)+1,
	) // If the client has gone, there is nobody to tell.
}

// respondProblem answers a request.
func (x *exchange) respondProblem(w http.ResponseWriter, err error) {
	p := x.note(err)
	w.Header().Set("Connection", "close") // Its body may be unread.
	http.Error(w, "sandbind: "+p.text, p.status())
}
