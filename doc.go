// Package sandbind gives each chat session one remote code sandbox, and keeps track of it.
//
// This package has no code. Start with package lifecycle, give it a store such as sqlitestore's and a
// provider from under providers, and name sessions with a binding.Key.
package sandbind
