//go:build linux

// Package secrets keeps the values of a lease's variables out of files and results.
package secrets

import (
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

// shortest keeps values such as "1" or "true" from being found everywhere.
const shortest = 8

// settingName matches the variables that only set a program up.
var settingName = regexp.MustCompile(`^(PATH|LD_LIBRARY_PATH|PYTHON[A-Z]+|LANG|LANGUAGE|LC_[A-Z]+|TZ|TERM)$`)

// descriptionName matches the variables that say who or where. Users' data often holds their values.
var descriptionName = regexp.MustCompile(`(^|_)(REGION|ZONE|TIMEZONE|LOCALE|CURRENCY|MODE|ENVIRONMENT|HOST|NAME|` +
	`USERNAME|EMAIL|BUCKET|MODEL|VERSION|(USER|TENANT|ORG|PROJECT|ACCOUNT|CUSTOMER)(_ID)?)$`)

// Among returns the variables whose values are looked for within other text.
func Among(variables map[string]string) map[string]string {
	found := maps.Clone(variables)
	maps.DeleteFunc(found, func(name, value string) bool {
		return len(value) < shortest || settingName.MatchString(name) || descriptionName.MatchString(name) ||
			isPath(value)
	})
	return found
}

func isPath(value string) bool {
	_, err := os.Lstat(value)
	return err == nil && path.IsAbs(value)
}

var escaper = strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`)

// spellings returns a value, and how it reads in a quoted string of JSON or Python.
func spellings(value string) []string {
	escaped := escaper.Replace(value)
	all := []string{value, escaped, strings.ReplaceAll(escaped, `'`, `\'`), strings.ReplaceAll(escaped, `"`, `\"`)}
	slices.Sort(all)
	return slices.Compact(all)
}
