// Package storetest has no code of its own. Its tests run the bundled stores side by side, on real servers.
package storetest
