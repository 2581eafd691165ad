// Package bench has no code of its own. Its one benchmark prints the table in docs/performance.md.
package bench
