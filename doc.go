// Package sandbind gives each conversation in a chat backend a code sandbox. It never loses a workspace silently, and
// never forgets a sandbox.
//
// [Open] a [Client] when the program starts, and answer each message in [Client.Turn]. A turn makes or wakes the
// session's sandbox only if the model calls a tool, and saves its files before it returns.
//
// A client is a thin layer over the packages lifecycle, workspace, toolkit and usage. [Client.Manager] leads to them.
package sandbind
