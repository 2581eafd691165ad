// Package mixedversions has no code of its own. Its test runs the first release beside today's code on one
// store, as a deploy does.
package mixedversions
