package envs_test

import (
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/providers"
)

func TestOnlyAWholeIdentityIsKept(t *testing.T) {
	var env envs.Env
	answer := func(account string) func() (providers.Identity, error) {
		return func() (providers.Identity, error) { return providers.Identity{Kind: "fake", Account: account}, nil }
	}
	Mentions(t, Err(env.Identity(answer(""))), "lacks")
	Must(env.Identity(answer("first")))(t)
	Equal(t, "the account", Must(env.Identity(answer("second")))(t).Account, "first")
}
