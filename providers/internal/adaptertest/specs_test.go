package adaptertest

import (
	"net/http"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/e2b"
)

func allow(destinations ...string) providers.Network { return providers.Network{Allow: destinations} }

func TestWhatWouldNotHoldIsRefusedWithItsReason(t *testing.T) {
	e, d := startE2B(t, habits{}), startDaytona(t, habits{})
	selfHosted := Must(daytona.New(daytona.Config{APIKey: d.key, APIURL: d.url}))(t)
	deny := func(ranges ...string) e2b.Options { return e2b.Options{DenyOut: ranges} }
	for _, c := range []struct {
		provider providers.Provider
		spec     providers.Spec
		reason   string // empty if it is honoured
	}{
		{e.provider, providers.Spec{Network: allow("192.0.2.0/24"), Options: deny("192.0.2.7")}, "wins over"},
		{e.provider, providers.Spec{Network: allow("example.org"), Options: deny("192.0.2.7")}, "wins over"},
		{e.provider, providers.Spec{Network: allow("example.org:5432")}, "80 and 443"},
		{e.provider, providers.Spec{Options: e2b.Options{PrivatePorts: true, PublicPorts: true}}, "both"},
		{e.provider, providers.Spec{Network: allow("192.0.2.0/24"), Options: deny("198.51.100.0/24")}, ""},
		{e.provider, providers.Spec{Network: allow("example.org"), Options: deny("0.0.0.0/0")}, ""},
		{d.provider, providers.Spec{Network: allow("example.org", "192.0.2.1")}, "not both"},
		{d.provider, providers.Spec{Network: allow("example.org")}, ""},
		{selfHosted, providers.Spec{Network: allow("example.org")}, "leave the network open"},
		{selfHosted, providers.Spec{Network: allow("192.0.2.1")}, ""},
		{d.provider, providers.Spec{Options: daytona.Options{Image: "python", GPU: 1}}, "would delete its files"},
		{d.provider, providers.Spec{Options: daytona.Options{User: "root"}}, "USER"},
		{d.provider, providers.Spec{Options: daytona.Options{Image: "python", User: "daytona"}}, "USER"},
		{d.provider, providers.Spec{Options: daytona.Options{User: "daytona"}}, ""},
	} {
		before := e.faults.Requests() + d.faults.Requests()
		_, err := c.provider.Create(t.Context(), c.spec)
		if c.reason == "" {
			OK(t, err)
		} else {
			Is(t, err, providers.ErrInvalid)
			Mentions(t, err, c.reason)
			Equal(t, "requests", e.faults.Requests()+d.faults.Requests(), before)
		}
	}
}

func TestE2BTemplateChoosesTheUser(t *testing.T) {
	s := startE2B(t, habits{home: "/root"})
	box := s.sandbox(t)
	Equal(t, "the user and the folder", shell(t, box, "echo $USER $PWD"), "root /root\n")

	err := Err(box.Exec(t.Context(), providers.Command{Shell: "true #" + strings.Repeat("long ", 500), User: "user"}))
	Mentions(t, err, "error starting process", "permission denied")
}

func TestE2BSandboxWithoutTheTemplateUserMarkKeepsItsUser(t *testing.T) {
	s := startE2B(t, habits{home: "/home/app", unchecked: true})
	Equal(t, "a new sandbox's user", shell(t, s.sandbox(t), "echo $USER"), "app\n")
	created := newReplayer(t, s, s.sandbox(t))
	created.header = http.Header{}
	//nolint:bodyclose // finish closes it
	resp := created.send(
		recordedRequest{
			Method:  "POST",
			Path:    "/v2/sandboxes",
			Headers: map[string]string{"X-API-Key": s.key},
			JSON:    []byte(`{"templateID":"base","autoPause":true,"metadata":{"sandbind.idle-seconds":"300"}}`),
		},
	)
	id := created.finish(resp)["body"].(map[string]any)["sandboxID"].(string)
	Equal(t, "an older one's", shell(t, Must(s.provider.Connect(t.Context(), id))(t), "echo $USER"), "user\n")
}

func TestE2BIdentityNeedsNoMetrics(t *testing.T) {
	s := startE2B(t, habits{})
	for message, want := range map[string]error{"Error querying max team metrics": nil, "internal error": providers.ErrUnavailable} {
		s.faults.Inject(once(reply("", 500, `{"code":500,"message":"`+message+`"}`)))
		cfg := e2b.Config{APIKey: s.key, APIURL: s.url, TeamID: s.account}
		Is(t, Err(Must(e2b.New(cfg))(t).Identity(t.Context())), want)
	}
}

func TestDeletedDaytonaSandboxDoesNotBlameTheKey(t *testing.T) {
	s := startDaytona(t, habits{})
	box := s.sandbox(t)
	s.Remove(box.ID())
	err := Err(box.Exec(t.Context(), providers.Command{Shell: "true"}))
	Is(t, err, providers.ErrNotFound)
	Equal(t, "it blames the key", strings.Contains(err.Error(), "Bearer token"), false)
}
