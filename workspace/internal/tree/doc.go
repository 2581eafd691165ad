// Package tree lists, compares and transfers trees of files, in sandboxes and in folders on this machine.
// It knows nothing of backups.
//
//   - An [Item] is one file, folder or link. [Items] is a tree: its items in the order of [ComparePaths].
//   - A [Plan] is the part of a tree that a transfer takes, within a [Scope] and [Limits], and what it leaves out.
//   - A [Source] gives the contents of items, and a destination stores them. A [SandboxFolder] is both.
//   - A [Copier] compares a plan with a destination, and sends what differs. Start at [Copier.sync].
//
// A real sandbox is reached through tree.sh. Nothing that it prints is trusted: [Plan.Add] checks every name, and
// contents are accepted only for the names that were asked for.
package tree
