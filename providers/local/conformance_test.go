package local_test

import (
	"os/exec"
	"runtime"
	"testing"

	"github.com/sandbind/sandbind/conformance"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers/local"
)

func TestConformance(t *testing.T) {
	for name, unconfined := range map[string]bool{"confined": false, "unconfined": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !unconfined {
				NeedBubblewrap(t)
			}
			abilities := conformance.Suspend | conformance.Shell | conformance.Strict | conformance.OtherAccount
			if !unconfined {
				abilities |= conformance.ClosesNetwork
			}
			if runtime.GOOS == "linux" {
				abilities |= conformance.Lasting
			}
			if _, err := exec.LookPath("/usr/bin/python3"); err == nil {
				abilities |= conformance.ServesPorts
			}
			conformance.TestProvider(t, conformance.ProviderHarness{
				Abilities: abilities,
				New: func(t *testing.T) conformance.ProviderFixture {
					in := func(dir string) *local.Provider {
						return Must(local.New(t.Context(), local.Config{Dir: dir, Unconfined: unconfined}))(t)
					}
					dir := t.TempDir()
					return conformance.ProviderFixture{
						Provider:     in(dir),
						Second:       in(dir),
						OtherAccount: in(t.TempDir()),
					}
				},
			})
		})
	}
}
