// Package workspace moves files in and out of a sandbox, and keeps backups and checkpoints of them, from which
// a session is restored, rewound or forked.
//
// It works on any [providers.Sandbox]. On a lifecycle.Lease a transfer is work in flight, so teardown waits
// for it. Trees travel as one tar stream, only what differs is sent, and nothing changes until the whole
// transfer has arrived. The sandbox needs /bin/sh and GNU tar, findutils and coreutils, or to be the fake provider's.
//
// Code in the sandbox is not trusted: nothing that comes out can be written outside the destination.
//
// For files, start at [Push], [Pull] and [Options]. For backups and checkpoints, start at [Backups].
//
// # Transfers
//
// Modes, times to the nanosecond, empty folders, links and the holes of sparse files are copied. Owners are not, nor
// are the setuid, setgid and sticky bits. Hard links are kept between sandboxes and through backups. They become
// separate files in a push or a pull, and if you unpack a backup with tar.
//
// Files of equal size are compared by checksum, so both ends read them. A file that a process holds open, locked or
// mapped is copied with the bytes that a reader would see. The listing is held in memory, and the contents are not.
// The commands that copy use the system's own programs and none of the sandbox's variables.
//
// Without [Options.Mirror] nothing is deleted, and a file and a folder of the same name are an error. The last step
// renames or links each file into place, unless the destination spans several mounts. If a transfer is killed, a later
// one removes its staging folder once that is a day old. A provider's own files, such as Daytona's .daytona, are
// neither taken nor overwritten unless you name them.
//
// # Backups without a client
//
// After [Backups.Attach], a manager saves a sandbox before it suspends or deletes it, and at no other time. Work since
// then is lost with the sandbox, so call [Backups.Save] or [Backups.Checkpoint] after each turn that matters. A rebuild
// or a move saves the new sandbox's first tree, so that a loss never brings back the tree from before it.
//
// A retained sandbox is saved too, but its backups are never restored unless you name one. If a sandbox is lost just
// after a rewind, the rewound tree is restored, and after an undo, the earlier tree.
//
// # Moving a session
//
//	err := m.Move(ctx, key, "other-environment", workspace.Transfer)
//
// Only the workspace moves: processes and packages that are installed elsewhere do not. The processes that the toolkit
// started are paused from the start of a move, for up to ten minutes.
//
// # In unit tests
//
// All of this works on the fake provider, under testing/synctest, with [Memory] as the storage. The fake has no links:
// symbolic ones are skipped, and hard ones become separate files.
package workspace
