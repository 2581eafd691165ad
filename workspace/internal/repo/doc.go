// Package repo keeps the backups of sessions' workspaces in a [Storage], and restores, prunes and erases them.
// It lists and transfers files with package tree. docs/formats.md describes all that it stores.
//
//   - A [Backup] is anything stored of a workspace. It is either an archive, which is one .tar.gz of everything, or a
//     checkpoint.
//   - A checkpoint is a manifest, which names the packs that hold its listing and its files' contents. It shares
//     packs with its base, the checkpoint that it was built on. Package packs reads and writes those.
//   - A mark is an empty object whose name says that a backup is discarded, or that a pack is unused or damaged.
//   - A session is one session's folder in the storage, as it was when it was listed.
//
// Each method of [Repository] lists the session and works from that. Nothing is locked. Objects never change, a
// checkpoint is published within publishDeadline of reading its base, and a pack is deleted only once it has been
// marked as unused for twice as long.
package repo
