package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestOldRulesAreReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failure error
		rulesFor := func(context.Context, binding.Key) (Rules, error) { return Rules{}, failure }
		c := &Connection{
			gateway:   &Gateway{cfg: Config{RulesFor: rulesFor, Logger: slog.New(slog.DiscardHandler)}},
			key:       binding.Key{Tenant: "acme", Session: "chat"},
			transport: &http.Transport{},
			policy:    Must(compile(Rules{Allow: Hosts("example.com")}))(t),
			policyAt:  time.Now(),
		}
		Equal(t, "the rules at first", len(Must(c.currentPolicy(t.Context()))(t).rules), 1)
		time.Sleep(time.Minute)
		Equal(t, "the rules later", len(Must(c.currentPolicy(t.Context()))(t).rules), 0)
		time.Sleep(time.Minute)
		failure = errors.New("the database is down")
		Mentions(t, Err(c.currentPolicy(t.Context())), "could not be read")
	})
}

func TestAnOpenConnectionIsAwaitedForLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for open, want := range []time.Duration{10 * time.Second, time.Minute} {
			c := &Connection{ctx: t.Context()}
			began := time.Now()
			c.activeAt.Store(began.UnixNano())
			c.openConns.Store(int64(open))
			c.AwaitQuiet(t.Context())
			Equal(t, "the wait", time.Since(began), want)
		}
	})
}

func TestThisMachinesAddressesAreKnown(t *testing.T) {
	Equal(t, "the loopback", isOwn(netip.MustParseAddr("::ffff:127.0.0.1")), true)
	Equal(t, "another", isOwn(netip.MustParseAddr("203.0.113.9")), false)
}
