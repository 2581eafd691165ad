package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

var testLimits = Limits{Bytes: 1000, Entries: 100, Depth: 3}

// planOf walks entries, which are "folder/", "link->target" or "file".
func planOf(scope Scope, entries string) (*Plan, error) {
	p := NewPlan(scope, testLimits)
	for entry := range strings.FieldsSeq(entries) {
		it := Item{Name: entry}
		if name, isFolder := strings.CutSuffix(entry, "/"); isFolder {
			it = Item{Name: name, Mode: fs.ModeDir}
		}
		if name, target, isLink := strings.Cut(entry, "->"); isLink {
			it = Item{Name: name, Target: target, Mode: fs.ModeSymlink}
		}
		if err := p.Add(it); err != nil {
			return nil, err
		}
	}
	return p, p.Finish()
}

func namesOf(items Items) string {
	var names []string
	for _, it := range items {
		names = append(names, it.Name)
	}
	return strings.Join(names, " ")
}

func TestAFoldersContentsComeStraightAfterIt(t *testing.T) {
	p := Must(planOf(Scope{}, "a.txt a-b a/ a/z a/b/ a/b/c"))(t)
	Equal(t, "the order", namesOf(p.Items), "a a/b a/b/c a/z a-b a.txt")
	Equal(t, "what a holds", namesOf(p.Items.Inside("a")), "a/b a/b/c a/z")
}

func TestAPlanTakesWhatItsScopeCovers(t *testing.T) {
	const entries = ".sandbind/ .sandbind/v.log out/ out/a.png out/b.log src/ src/out/ src/out/c.go"
	for want, scope := range map[string]Scope{
		"out out/a.png":                           {Include: []string{"*.png"}},
		"out out/a.png out/b.log":                 {Include: []string{"/out"}},
		".sandbind src":                           {Exclude: []string{"out", "*.log"}},
		".sandbind .sandbind/v.log src":           Scope{Exclude: []string{"out", "*.log"}}.WithState(),
		".sandbind .sandbind/v.log out out/a.png": Scope{Include: []string{"*.png"}}.WithState(),
		"src": Scope{Exclude: []string{"out", ".sandbind"}}.WithState(),
	} {
		Equal(t, fmt.Sprintf("the items with %+v", scope), namesOf(Must(planOf(scope, entries))(t).Items), want)
	}
}

func TestAPlanRefusesANameThatIsNotANewOneInsideTheTree(t *testing.T) {
	for _, entries := range []string{"..", "/etc", "a/../b", "no/parent", "l->/etc l/passwd", "twice twice", "a\x00b"} {
		if _, err := planOf(Scope{}, entries); !errors.Is(err, ErrDamaged) {
			t.Errorf("%q: got the error %v, want ErrDamaged", entries, err)
		}
	}
}

func TestWhatIsTooDeepIsOmittedOnce(t *testing.T) {
	p := Must(planOf(Scope{}, "a/ a/b/ a/b/c/ a/b/c/d/ a/b/c/d/e"))(t)
	Equal(t, "the items", namesOf(p.Items), "a a/b a/b/c")
	Equal(t, "the number of omissions", len(p.Omitted), 1)
	Equal(t, "the omission", p.Omitted[0], Omission{Path: "a/b/c/d", Reason: OmitTooDeep})
}

func TestLinksThatMayLeaveTheTreeDoNotReachTheHost(t *testing.T) {
	p := Must(planOf(Scope{}, "abs->/etc d/ d/in->../abs d/out->../.. d/through->in/.. up->.."))(t)
	p.adaptForHost()
	Equal(t, "the items", namesOf(p.Items), "d d/in")
	Equal(t, "what is skipped", fmt.Sprint(p.Skipped), "[abs d/out d/through up]")
}
