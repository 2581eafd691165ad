package daytona

import "testing"

func FuzzParseReport(f *testing.F) {
	for _, seed := range []string{"noise\ntag inline 3 2 0 .aGk= .\n", "tag inline 0 9 0 .aGk= .", "tag exit 0 1 -1", "tag running", "tag"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, output string) {
		r, err := job{"tag"}.parseReport(output)
		for i, size := range r.sizes {
			if err == nil && (size < 0 || r.state == "inline" && int64(len(r.inline[i])) != size) {
				t.Fatalf("accepted %+v", r)
			}
		}
	})
}
