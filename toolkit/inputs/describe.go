package inputs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandbind/sandbind/toolkit"
)

const (
	maxSkills      = 100
	maxDescription = 1024
	// maxFrontMatter is how much of a SKILL.md is read.
	maxFrontMatter = 16 << 10
)

// Skill is an Agent Skill, as the model is told of it.
type Skill struct {
	Name        string `yaml:"name"`
	Description string `yaml:"description"`
	// Path is that of its SKILL.md in the input.
	Path string `yaml:"-"`
}

// ErrMalformed is wrapped by the problem of a skill that will not be read until its file changes.
var ErrMalformed = errors.New("it is passed over")

// ReadSkills returns the first 100 skills of an input, and names those that it passes over.
func ReadSkills(input Input) (skills []Skill, problems []error) {
	problem := func(name string, err error) {
		problems = append(problems, fmt.Errorf("%.200q in the input %s: %w", name, input.Name, err))
	}
	entries, err := fs.ReadDir(input.FS, ".")
	if err != nil {
		problem(".", err)
	}
	for _, entry := range entries {
		if !entry.IsDir() || strings.HasPrefix(entry.Name(), ".") || entry.Name() == "__MACOSX" {
			continue
		}
		if len(skills)+len(problems) == maxSkills {
			problem(entry.Name(), fmt.Errorf("%w, with those after it: the limit is %d", ErrMalformed, maxSkills))
			break
		}
		file := path.Join(entry.Name(), "SKILL.md")
		if skill, err := readSkill(input.FS, file); err != nil {
			problem(file, err)
		} else {
			skills = append(skills, skill)
		}
	}
	return skills, problems
}

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

func readSkill(fsys fs.FS, name string) (Skill, error) {
	info, err := fs.Lstat(fsys, name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return Skill{}, malformed("there is no regular file of exactly that name")
	}
	if err != nil {
		return Skill{}, err
	}
	content, err := file{name, info}.open(fsys)
	if err != nil {
		return Skill{}, err
	}
	defer content.Close()
	decoded := transform.NewReader(io.LimitReader(content, maxFrontMatter), unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(decoded)
	if err != nil {
		return Skill{}, err
	}
	skill, err := parseSkill(text)
	skill.Path = name
	return skill, err
}

var (
	frontMatter = regexp.MustCompile(`(?s)\A\s*---[ \t]*[\r\n](.*?[\r\n])---[ \t]*(?:[\r\n]|\z)`)
	skillName   = regexp.MustCompile(`^[\pL\pN][\pL\pN\pM_-]{0,63}$`)
)

func parseSkill(text []byte) (skill Skill, _ error) {
	match := frontMatter.FindSubmatch(text)
	if match == nil {
		return Skill{}, malformed("it does not begin with up to 16 KiB of YAML between two lines of ---")
	}
	if err := yaml.Unmarshal(match[1], &skill); err != nil {
		return Skill{}, malformed("%.300s", err.Error())
	}
	skill.Description = strings.Join(strings.Fields(skill.Description), " ")
	switch {
	case !skillName.MatchString(skill.Name):
		return Skill{}, malformed("its name is not 1 to 64 letters, digits and dashes")
	case skill.Description == "" || utf8.RuneCountInString(skill.Description) > maxDescription:
		return Skill{}, malformed("its description is not 1 to %d characters long", maxDescription)
	}
	return skill, nil
}

// Describe returns what a kit needs in order to tell the model of inputs. skills has each one's by its name.
func Describe(all []Input, skills map[string][]Skill) toolkit.Additions {
	if len(all) == 0 {
		return toolkit.Additions{}
	}
	lines := []string{"These folders are the application's. They are for reading, and any change to them is undone:"}
	for _, input := range all {
		folder := path.Join(Folder, input.Name)
		lines = append(lines, strings.TrimSuffix(folder+": "+input.Description, ": "))
		if len(skills[input.Name]) > 0 {
			lines = append(lines, "    It has these skills. If one fits the task, read its file first, and follow it:")
		}
		for _, skill := range skills[input.Name] {
			lines = append(
				lines,
				fmt.Sprintf("    %s (%q): %s", skill.Name, path.Join(folder, skill.Path), skill.Description),
			)
		}
	}
	return toolkit.Additions{Either: strings.Join(lines, "\n")}
}
