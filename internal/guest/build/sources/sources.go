// Package sources tells what the guest is built from. It works in the folder internal/guest.
package sources

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Go returns a go command that is set up to build the guest, whatever the user's own settings.
func Go(arch string, args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), "GOOS=linux", "GOARCH="+arch, "CGO_ENABLED=0", "GOFLAGS=-mod=readonly",
		"GOAMD64=v1", "GOARM64=v8.0", "GOEXPERIMENT=", "GOFIPS140=off", "GOWORK=off")
	cmd.Stderr = os.Stderr
	return cmd
}

// Digest covers the guest's files in this module, and the versions of its other modules.
func Digest() (string, error) {
	const format = `{{if .Module}}{{if .Module.Main}}{{range .GoFiles}}file {{$.Dir}}/{{.}}{{"\n"}}{{end}}` +
		`{{else}}module {{.Module}}{{end}}{{end}}`
	listed, err := Go("amd64", "list", "-deps", "-f", format, "./cmd").Output()
	if err != nil {
		return "", err
	}
	lines := strings.Split(string(listed), "\n")
	slices.Sort(lines)
	digest := sha256.New()
	for _, line := range slices.Compact(lines) {
		name, isFile := strings.CutPrefix(line, "file ")
		if !isFile {
			fmt.Fprintln(digest, line)
			continue
		}
		content, err := os.ReadFile(name)
		if err != nil {
			return "", err
		}
		// A checkout may have other line ends.
		fmt.Fprintf(digest, "%s %q\n", filepath.Base(name), strings.ReplaceAll(string(content), "\r\n", "\n"))
	}
	return fmt.Sprintf("%x", digest.Sum(nil)), nil
}
