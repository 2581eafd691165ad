package conformance

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/local"
)

func TestANetworkThatStaysOpenIsCaught(t *testing.T) {
	routes, _ := os.ReadFile("/proc/net/route")
	if strings.Count(string(routes), "\n") < 2 {
		t.Skip("this machine has no route for a sandbox to share")
	}
	p := openProvider{testkit.Must(local.New(t.Context(), local.Config{Dir: t.TempDir(), Unconfined: true}))(t)}
	h := ProviderHarness{New: func(*testing.T) ProviderFixture { return ProviderFixture{Provider: p, Second: p} }}
	for _, tc := range networkCases {
		testkit.Contains(t, strings.Join(h.try(t, tc), ""), "its way out")
	}
}

// openProvider's sandboxes have the host's network, and only pretend to close it.
type openProvider struct{ providers.Provider }

func (p openProvider) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	s, err := p.Provider.Connect(ctx, id)
	return openSandbox{s}, err
}

type openSandbox struct{ providers.Sandbox }

func (s openSandbox) As(target any) bool { return providerkit.As[providers.NetworkCloser](target, s) }

func (openSandbox) CloseNetwork(context.Context) error { return nil }
