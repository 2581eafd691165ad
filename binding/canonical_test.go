package binding

import (
	"bytes"
	"testing"
	"time"
)

func TestQuickParseTakesEveryFieldAndOnlyCanonicalBytes(t *testing.T) {
	b := Binding{Entries: []Entry{{Holds: []Hold{{}}}}, Claim: &Claim{}, LastLoss: &Loss{}, Discard: &Discard{}}
	b.Erasure = &Erasure{}
	b.Predecessor = &Predecessor{}
	b.Identity = &Identity{}
	doc := &document{Binding: &b}
	for _, o := range []object{doc, &b.Entries[0], &b.Entries[0].Holds[0], b.Claim, b.LastLoss, b.Discard, b.Erasure, b.Predecessor, b.Identity} {
		o.fields(func(_ string, value any) {
			switch v := value.(type) {
			case *string:
				*v = `a "text"`
			case *int:
				*v = formatVersion
			case *int64:
				*v = 2
			case *bool:
				*v = true
			case *time.Time:
				*v = time.Unix(3, 4).UTC()
			case *map[string]string:
				*v = map[string]string{"a": "b"}
			case *[]string:
				*v = []string{"a"}
			case *[]Token:
				*v = []Token{"a"}
			}
		})
	}
	var w encoder
	w.object(doc)
	if _, ok := parseCanonical(w.buf); !ok {
		t.Fatalf("a field has no tag, or the wrong one: %s", w.buf)
	}
	for old, changed := range map[string]string{`"tenant"`: `"Tenant"`, `"version":1`: `"version":2`, `"epoch"`: `"new":1,"epoch"`, `Z"`: `+00:00"`} {
		if _, ok := parseCanonical(bytes.Replace(w.buf, []byte(old), []byte(changed), 1)); ok {
			t.Errorf("it took %s", changed)
		}
	}
}
