// This builds the guest for each architecture, into the folder bin. Run it with "go generate ./internal/guest".
//
// The same sources and the same version of Go give the same bytes.
package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sandbind/sandbind/internal/guest/build/sources"
)

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	version := sha256.New()
	for _, arch := range []string{"amd64", "arm64"} {
		program, err := build(arch)
		if err != nil {
			return err
		}
		version.Write(program)
		if err := os.WriteFile(filepath.Join("bin", arch+".gz"), pack(program), 0o644); err != nil {
			return err
		}
	}
	digest, err := sources.Digest()
	if err != nil {
		return err
	}
	toolchain, err := sources.Go("amd64", "env", "GOVERSION").Output()
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile("bin/version", fmt.Appendf(nil, "%x\n", version.Sum(nil)[:8]), 0o644),
		os.WriteFile("bin/sources", []byte(digest+"\n"), 0o644),
		os.WriteFile("bin/toolchain", toolchain, 0o644),
	)
}

func build(arch string) ([]byte, error) {
	folder, err := os.MkdirTemp("", "guest")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	file := filepath.Join(folder, "guest")
	cmd := sources.Go(arch, "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w -buildid=", "-o", file, "./cmd")
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("building for %s: %w", arch, err)
	}
	return os.ReadFile(file)
}

func pack(program []byte) []byte {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // None of this can fail, in memory.
	_, _ = w.Write(program)
	_ = w.Close()
	return packed.Bytes()
}
