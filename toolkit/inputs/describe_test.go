package inputs_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/toolkit/inputs"
)

func TestSkillsAsPeopleSaveThem(t *testing.T) {
	const clean = "---\nname: pdf-forms\ndescription: >\n  Fills in forms,\n  é too.\nlicense: MIT\n---\n# Forms\n---\n"
	utf16 := Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean))(t)
	for text, problem := range map[string]string{
		clean:                                   "",
		"\ufeff" + clean:                        "",
		utf16:                                   "",
		"\n" + clean:                            "",
		strings.ReplaceAll(clean, "\n", "\r\n"): "",
		strings.ReplaceAll(clean, "\n", "\r"):   "",
		strings.ReplaceAll(clean, "\n", "  \n")[:len("---  \nname: pdf-forms  \ndescription: >  \n  Fills in forms,  \n  é too.  \n")] + "---": "",
		clean + strings.Repeat("\xff", 1<<20):    "",
		strings.Replace(clean, "é", "\xe9", 1):   "UTF-8",
		"# Forms\n":                              "does not begin with",
		"":                                       "does not begin with",
		"---\nname: a\n---\n":                    "its description",
		"---\nname: a b\ndescription: c\n---\n":  "its name",
		"---\nname: a\ndescription: b: c\n---\n": "line 2",
		"---\nname: [a]\ndescription: b\n---\n":  "cannot unmarshal",
	} {
		skills, problems := inputs.ReadSkills(inputs.Input{Name: "skills", FS: fstest.MapFS{
			"forms/SKILL.md": {Data: []byte(text)}, "README.md": {}, ".git/HEAD": {},
		}})
		if problem == "" {
			OK(t, errors.Join(problems...))
			Equal(t, "the skills", fmt.Sprint(skills), "[{pdf-forms Fills in forms, é too. forms/SKILL.md}]")
		} else {
			Mentions(t, errors.Join(problems...), "forms/SKILL.md", problem)
			Equal(t, "skills", len(skills), 0)
		}
	}
}
