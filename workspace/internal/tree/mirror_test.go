package tree

import (
	"maps"
	"slices"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestWhatAMirrorRemoves(t *testing.T) {
	for name, c := range map[string]struct {
		copier             Copier
		there, plan, wants string
	}{
		"what the plan lacks":  {Copier{}, "a b d/ d/e", "a", "b d d/e"},
		"what is in the way":   {Copier{}, "a/ a/b c", "a c/", "a a/b c"},
		"not what is excluded": {Copier{Scope: Scope{Exclude: []string{"*.env"}}}, "d/ d/a d/x.env", "", "d/a"},
		"in a new sandbox, even that if it is in the way": {
			Copier{Scope: Scope{Exclude: []string{"*.env"}}, NewSandbox: true}, "d/ d/x.env", "d", "d",
		},
	} {
		inventory := Must(planOf(Scope{}, c.there))(t)
		surplus := Must(c.copier.findSurplus(inventory, Must(planOf(Scope{}, c.plan))(t)))(t)
		Equal(t, name, strings.Join(slices.Sorted(maps.Keys(surplus)), " "), c.wants)
	}
}

func TestAMirrorFailsIfWhatItMustKeepIsInTheWay(t *testing.T) {
	c := Copier{Scope: Scope{Exclude: []string{"*.env"}}}
	inventory := Must(planOf(Scope{}, "d/ d/x.env"))(t)
	Mentions(t, Err(c.findSurplus(inventory, Must(planOf(Scope{}, "d"))(t))), "in the way")
}
