package docker_test

import (
	"context"
	"net"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/conformance"
	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
)

const abilities = conformance.Suspend | conformance.Shell | conformance.Strict

func TestConformance(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	forbidding := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusForbidden, "authorization denied")
	})
	closesNetwork := conformance.ClosesNetwork
	if e.IsPodman() { // which has no open network to close
		closesNetwork = 0
	}
	conformance.TestProvider(t, conformance.ProviderHarness{
		Abilities: abilities | conformance.Lasting | conformance.ServesPorts | closesNetwork |
			conformance.OtherAccount | conformance.Unauthorized | conformance.Unreachable | conformance.LoseReply,
		New: func(t *testing.T) conformance.ProviderFixture {
			lossy := &lossyClient{APIClient: e}
			return conformance.ProviderFixture{
				Provider:  e.ProviderThrough(lossy),
				Second:    e.Provider(),
				LoseReply: func() { lossy.armed.Store(true) },
				OtherAccount: newAddress(
					t,
					newStandIn(),
				).provider(t),
				Unauthorized: newAddress(t, forbidding).provider(t),
				Unreachable:  Must(docker.New(docker.Config{Host: "unix://" + filepath.Join(t.TempDir(), "s")}))(t),
			}
		},
	})
}

func TestConformanceOnBusyBox(t *testing.T) {
	if Scale(0, 1) == 0 {
		t.Skip("set SANDBIND_TEST_LARGE; TestAnImageThatKnowsNothingOfSandbind is the small version")
	}
	e := testdocker.Need(t)
	spec := providers.Spec{Template: importImage(t, e, allOfBusyBox(t))}
	conformance.TestSandbox(
		t,
		conformance.ProviderHarness{Abilities: abilities, New: func(*testing.T) conformance.ProviderFixture {
			return conformance.ProviderFixture{Provider: e.Provider(), Second: e.Provider(), Spec: spec}
		}},
	)
}

// lossyClient, once armed, cuts the next exec's connection as soon as the command has been told to run.
type lossyClient struct {
	client.APIClient
	armed atomic.Bool
}

func (c *lossyClient) ExecAttach(
	ctx context.Context,
	id string,
	options client.ExecAttachOptions,
) (client.ExecAttachResult, error) {
	attached, err := c.APIClient.ExecAttach(ctx, id, options)
	if err == nil && c.armed.Swap(false) {
		attached.Conn = closingAfterWrite{attached.Conn}
	}
	return attached, err
}

type closingAfterWrite struct{ net.Conn }

func (c closingAfterWrite) Write(p []byte) (int, error) {
	defer c.Close()
	return c.Conn.Write(p)
}
