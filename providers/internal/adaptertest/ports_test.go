package adaptertest

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/e2b"
)

func (s *service) endpoint(t *testing.T, options any) (id string, _ providers.Endpoint) {
	box := s.sandboxFrom(t, providers.Spec{Options: options})
	var ports providers.Ports
	Equal(t, "As", box.As(&ports), true)
	Is(t, Err(ports.PortURL(t.Context(), 0)), providers.ErrInvalid)
	return box.ID(), Must(ports.PortURL(t.Context(), 8080))(t)
}

func TestE2BPorts(t *testing.T) {
	id, endpoint := startE2B(t, habits{}).endpoint(t, nil)
	Contains(t, fmt.Sprint(endpoint.URL, endpoint.Header), "https://8080-"+id+".", "E2b-Traffic-Access-Token")
}

func TestDaytonaPortsNeverCarryTheSandboxsOwnToken(t *testing.T) {
	s := startDaytona(t, habits{})
	id, signed := s.endpoint(t, nil)
	Contains(t, signed.URL, "://8080-")
	Equal(t, "the ID or its token is in it", strings.Contains(fmt.Sprint(signed.URL, signed.Header), id), false)
	Equal(t, "its life", time.Until(signed.ExpiresAt).Round(time.Hour), 24*time.Hour)

	id, public := s.endpoint(t, daytona.Options{PublicPorts: true})
	Contains(t, public.URL, "://8080-"+id+".")
	Equal(
		t,
		"a public one's token and expiry",
		fmt.Sprint(strings.Contains(fmt.Sprint(public.Header), id), public.ExpiresAt.IsZero()),
		"false true",
	)
}

func TestE2BPortsArePrivateUnlessAskedFor(t *testing.T) {
	s := startE2B(t, habits{})
	var log strings.Builder
	p := Must(e2b.New(e2b.Config{APIKey: s.key, APIURL: s.url, Logger: slog.New(slog.NewTextHandler(&log, nil))}))(t)
	for _, options := range []e2b.Options{{}, {PrivatePorts: true}, {PublicPorts: true}} {
		id := Must(p.Create(t.Context(), providers.Spec{Options: options}))(t).ID
		Equal(
			t,
			fmt.Sprintf("public with %+v", options),
			Must(p.HasPublicPorts(t.Context(), id))(t),
			options.PublicPorts,
		)
	}
	Equal(t, "the log", log.String(), "")

	s.faults.Inject(reply(s.createPath, 201, `{"sandboxID":"tokenless"}`))
	for range 2 {
		Must(p.Create(t.Context(), providers.Spec{}))(t)
	}
	Equal(t, "warnings of a server that ignores the setting", strings.Count(log.String(), "no token"), 1)
}
