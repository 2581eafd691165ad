package daytona

import (
	"strings"
	"testing"
)

func FuzzParseReport(f *testing.F) {
	for _, seed := range []string{"noise\ntag inline aGk= aGk=\n", "tag inline a", "tag running /tmp/.sandbind-tag /tmp/.sandbind-tag.1.0=5", "tag exited /etc /etc.1.0=1",
		"tag full /tmp/.sandbind-tag /tmp/.sandbind-tag.3.0=-1", "tag"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, output string) {
		r, _ := job{"tag"}.parseReport(output)
		for _, p := range r.pieces {
			inSpool := strings.HasPrefix(p.path, "/tmp/") || strings.HasPrefix(p.path, "/dev/shm/")
			if p.stream&^1 != 0 || p.start < 0 || p.size < 0 || !inSpool {
				t.Fatalf("accepted %+v", r)
			}
		}
	})
}
