// Package release has no code of its own. Its tests hold today's code to what release 0.2 showed and stored: the Go in
// its manual and examples still builds, and a deployment that it wrote still opens.
package release
