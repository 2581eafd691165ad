// Package release has no code of its own. Its tests hold today's code to what releases showed and stored: the Go in the
// manual and the examples of 0.2 still builds, and deployments that 0.2 and 0.3 wrote still open.
package release
