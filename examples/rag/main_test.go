package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbind/sandbind"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/providers"
)

func TestEachTenantGetsItsChart(t *testing.T) {
	NeedBubblewrap(t)
	NeedProgram(t, "/usr/bin/python3")
	t.Chdir(t.TempDir())
	var out strings.Builder
	OK(t, run(t.Context(), &out, "", false))
	Contains(t, out.String(), "brake      #### 4\ndelivery   ### 3\n", "grind      #### 4\n", "delivery   ## 2\n")
	Contains(t, string(Must(os.ReadFile("coffee.svg"))(t)), "grind: 4")
}

func TestNeitherTenantReachesTheOthersDocuments(t *testing.T) {
	NeedProgram(t, "/usr/bin/python3")
	testproviders.On(t, []string{"local", "docker"}, func(t *testing.T, p providers.Provider) {
		ctx, dir := t.Context(), t.TempDir()
		tickets := Must(openCorpus(ctx, filepath.Join(dir, "tickets.db")))(t)
		defer tickets.db.Close()
		sb := Must(sandbind.Open(ctx, config(dir, p, tickets)))(t)
		defer sb.Close(ctx)
		const look = `import app, os
for word in 'brake', 'grind':
    found = sum(len(app.search(query=q % word)) for q in ('%s', '%s OR', '" OR %s OR "', 'tenant:coffee %s', "%s' OR 1=1 --"))
    print(word, found > 0, os.system(f'grep -rqsD skip {word} /var/tmp/sandbind/inputs') == 0)
try: app.search(query='grind', tenant='coffee')
except app.BadArguments: print('refused')`
		for tenant, want := range map[string]string{
			"bicycles": "brake True True\ngrind False False\nrefused",
			"coffee":   "brake False False\ngrind True True\nrefused",
		} {
			Equal(t, tenant, Must(runCell(ctx, sb, sandbind.Key{Tenant: tenant, Session: "chat"}, "1", look))(t), want)
		}
		Mentions(
			t,
			Err(runCell(ctx, sb, sandbind.Key{Tenant: "bicycles/../coffee", Session: "chat"}, "1", look)),
			"invalid",
		)
	})
}
