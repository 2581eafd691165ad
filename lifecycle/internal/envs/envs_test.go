package envs_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

var provider = fake.New(fake.Config{}).Provider("account")

func TestOneEnvForEachVersion(t *testing.T) {
	found := envs.Config{Provider: provider, Version: "1", Spec: providers.Spec{Env: map[string]string{"KEY": "s3cret-value", "DEBUG": "true"}}}
	r := envs.New(nil, func(context.Context, string) (envs.Config, error) { return found, nil })
	first := Must(r.Get(t.Context(), "theirs"))(t)
	Equal(t, "the same version", Must(r.Get(t.Context(), "theirs"))(t), first)
	Equal(t, "redacted", r.Redact("theirs", errors.New("s3cret-value is true")), "[redacted] is true")
	found.Version = "2"
	Equal(t, "a new version is the old one", Must(r.Get(t.Context(), "theirs"))(t) == first, false)
	found.Version, found.Provider = "3", nil
	Mentions(t, Err(r.Get(t.Context(), "theirs")), `"theirs"`, "Provider is nil")
	found.Name = "another"
	Mentions(t, Err(r.Get(t.Context(), "theirs")), `got one named "another"`)
}

func TestUnknownAndUnansweredNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixed := []envs.Config{{Name: "main", Provider: provider}}
		Is(t, Err(envs.New(fixed, nil).Get(t.Context(), "absent")), envs.ErrUnknown)
		r := envs.New(fixed, func(ctx context.Context, _ string) (envs.Config, error) {
			<-ctx.Done()
			return envs.Config{}, ctx.Err()
		})
		Must(r.Get(t.Context(), "main"))(t)
		Is(t, Err(r.Get(t.Context(), "")), envs.ErrUnknown)
		Mentions(t, Err(r.Get(t.Context(), "slow")), "Lookup did not answer within 30s")
	})
}

func TestOnlyAWholeIdentityIsKept(t *testing.T) {
	var env envs.Env
	answer := func(account string) func() (providers.Identity, error) {
		return func() (providers.Identity, error) { return providers.Identity{Kind: "fake", Account: account}, nil }
	}
	Mentions(t, Err(env.Identity(answer(""))), "lacks")
	Must(env.Identity(answer("first")))(t)
	Equal(t, "the account", Must(env.Identity(answer("second")))(t).Account, "first")
}
