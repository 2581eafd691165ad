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
package workspace
