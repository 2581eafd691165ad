package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/sandbind/sandbind/internal/hostfs"
)

// home returns the folder that holds the default store, the default config file and the local sandboxes.
func home() (string, error) {
	if dir := os.Getenv("SANDBIND_HOME"); dir != "" {
		return expandHome(dir), nil
	}
	dir, err := userStateDir()
	if err != nil {
		return "", fmt.Errorf("%w: set SANDBIND_HOME", err)
	}
	return filepath.Join(dir, "sandbind"), nil
}

func userStateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return dir, nil
	}
	if runtime.GOOS == "darwin" || runtime.GOOS == "windows" {
		return os.UserConfigDir()
	}
	dir, err := os.UserHomeDir()
	return filepath.Join(dir, ".local", "state"), err
}

// expandHome expands a leading ~, which a shell does not do in quotes, in --flag=~/x or in a variable.
func expandHome(name string) string {
	if name != "~" && !strings.HasPrefix(name, "~/") {
		return name
	}
	userHome, err := os.UserHomeDir()
	if err != nil {
		return name
	}
	return userHome + name[1:]
}

// resolvePath resolves a path against dir, or for ~/ against the user's home. An empty path stays empty.
func resolvePath(dir, name string) string {
	name = expandHome(name)
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

// writeNewFile makes a private file that does not exist yet. If write fails, there is no file.
func writeNewFile(name string, write func(io.Writer) error) error {
	if _, err := os.Lstat(name); err == nil {
		return fmt.Errorf("%s exists already", name)
	}
	dir, err := os.OpenRoot(filepath.Dir(name))
	if err != nil {
		return err
	}
	defer dir.Close()
	return hostfs.WriteAtomic(dir, filepath.Base(name), 0o600, write)
}
