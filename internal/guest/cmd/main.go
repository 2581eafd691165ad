//go:build linux

// This is the guest: the program that runs inside a sandbox. Package server has its commands.
package main

import (
	"fmt"
	"os"

	"github.com/sandbind/sandbind/internal/guest/server"
)

func main() {
	if err := server.Main(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
