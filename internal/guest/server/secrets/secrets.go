//go:build linux

// Package secrets tells which of a lease's variables are to be kept out of files.
package secrets

import (
	"maps"
	"os"
	"path"
	"regexp"
)

// shortest keeps values such as "1" or "true" from being found everywhere.
const shortest = 8

// settingName matches the variables that only set a program up.
var settingName = regexp.MustCompile(`^(PATH|LD_LIBRARY_PATH|PYTHON[A-Z]+|LANG|LANGUAGE|LC_[A-Z]+|TZ|TERM)$`)

// Among returns the variables whose values are looked for within other text.
func Among(variables map[string]string) map[string]string {
	found := maps.Clone(variables)
	maps.DeleteFunc(found, func(name, value string) bool {
		return len(value) < shortest || settingName.MatchString(name) || isPath(value)
	})
	return found
}

func isPath(value string) bool {
	_, err := os.Lstat(value)
	return err == nil && path.IsAbs(value)
}
