package lifecycle

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

var anyProvider = fake.New(fake.Config{}).Provider("account")

func TestOneEnvForEachVersion(t *testing.T) {
	found := Environment{
		Provider: anyProvider,
		Version:  "1",
		Spec:     providers.Spec{Env: map[string]string{"KEY": "s3cret-value", "DEBUG": "true"}},
	}
	r := newRegistry(nil, func(context.Context, string) (Environment, error) { return found, nil })
	first := Must(r.get(t.Context(), "theirs"))(t)
	Equal(t, "the same version", Must(r.get(t.Context(), "theirs"))(t), first)
	Equal(t, "redacted", r.redact("theirs", errors.New("s3cret-value is true")), "[redacted] is true")
	found.Version = "2"
	Equal(t, "a new version is the old one", Must(r.get(t.Context(), "theirs"))(t) == first, false)
	found.Version, found.Provider = "3", nil
	Mentions(t, Err(r.get(t.Context(), "theirs")), `"theirs"`, "Provider is nil")
	found.Name = "another"
	Mentions(t, Err(r.get(t.Context(), "theirs")), `got one named "another"`)
}

func TestUnknownAndUnansweredNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixed := []Environment{{Name: "main", Provider: anyProvider}}
		Is(t, Err(newRegistry(fixed, nil).get(t.Context(), "absent")), ErrUnknownEnvironment)
		r := newRegistry(fixed, func(ctx context.Context, _ string) (Environment, error) {
			<-ctx.Done()
			return Environment{}, ctx.Err()
		})
		Must(r.get(t.Context(), "main"))(t)
		Is(t, Err(r.get(t.Context(), "")), ErrUnknownEnvironment)
		Mentions(t, Err(r.get(t.Context(), "slow")), "Lookup did not answer within 30s")
	})
}
