package storekit

import (
	"fmt"
	"io/fs"
)

// Migrations returns the SQL of the files under migrations/, in order. Migration n is at index n-1.
func Migrations(files fs.FS) ([]string, error) {
	names, err := fs.Glob(files, "migrations/*.sql")
	if err != nil {
		return nil, err
	}
	scripts := make([]string, len(names))
	for i, name := range names {
		script, err := fs.ReadFile(files, name)
		if err != nil {
			return nil, err
		}
		scripts[i] = string(script)
	}
	return scripts, nil
}

// CheckSchema refuses a schema that a later release has migrated.
func CheckSchema(version, known int) error {
	if version > known {
		return fmt.Errorf(
			"the schema is at version %d, newer than the %d that this release knows: upgrade sandbind",
			version,
			known,
		)
	}
	return nil
}
