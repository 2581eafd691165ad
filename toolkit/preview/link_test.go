package preview_test

import (
	"net/http"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/toolkit/preview"
)

func withoutKeys(_ *lifecycle.Config, cfg *preview.Config) { cfg.Keys = nil }

func TestALinkWithoutKeysOutlivesARestart(t *testing.T) {
	t.Parallel()
	store := memstore.New()
	provider := fake.New(fake.Config{}).Provider("account")
	first := newSiteOn(t, store, provider, withoutKeys)
	OK(t, first.Close(t.Context()))

	restarted := newSiteOn(t, store, provider, withoutKeys)
	restarted.want(restarted.get(first.link, "Accept", "text/html"), http.StatusSeeOther)

	stranger := newSite(t, provider, withoutKeys)
	stranger.want(stranger.get(first.link, "Accept", "text/html"), http.StatusForbidden, "not valid")
}

func TestALinkEndsWithItsSession(t *testing.T) {
	needPython(t)
	t.Parallel()
	s := newSite(t, testproviders.New(t, "local")).serve()
	cookie := s.cookie()
	s.want(s.get(s.link), http.StatusOK)

	OK(t, s.Destroy(t.Context(), chat, lifecycle.Force()))
	s.serve() // for another user, under the same ID
	s.want(s.get(Must(s.handler.Link(chat, s.port, time.Hour))(t)), http.StatusOK)
	s.want(s.get(s.link), http.StatusGone, "has ended")
	s.want(s.get(s.origin(), "Cookie", cookie), http.StatusGone, "has ended")
}
