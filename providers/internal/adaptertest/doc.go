// Package adaptertest has no code of its own. Its tests hold the E2B and Daytona adapters, and their
// emulators, to the same cases and to the makers' own material.
package adaptertest
