// Package providers defines what sandbind needs from a sandbox service: a [Provider] that makes and removes sandboxes,
// a [Sandbox] that runs commands and holds files, and errors that say what they prove. The packages below this one
// implement it, and package conformance checks an implementation. The interfaces will not gain methods. Further
// abilities are reached through [Sandbox.As].
//
// # Commands on the bundled providers
//
// A cancelled command's descendants are found through /proc: by their parent, their session, the variable
// SANDBIND_COMMAND, and a value given to the limit on file locks, which Linux does not enforce. That catches timeout,
// env -i, setsid, daemons and sudo. It misses a daemon that sudo started, once that has both its own session and no
// parent, and code that sets out to hide. Suspend or delete the sandbox to be sure.
//
// A command gets its sandbox's PATH and other variables. The scripts behind file calls, cancelling and ports do not.
// They look in /usr/bin and /bin first, drop LD_LIBRARY_PATH and LD_PRELOAD, and read no start-up file.
//
// On a full disk, a command gives its result or [ErrCapacity]. A shell that does not ignore its own "kill 0" ends with
// 143. A Write that fails may leave the parents that it made. Only a command can open a file whose name is not UTF-8.
//
// The local provider differs from the others in these ways:
//
//   - A child in the background ends with its command. Elsewhere it lives on.
//   - /tmp lasts for one command, and file calls cannot reach it.
//   - After "kill -9 -1" the command goes on. Elsewhere that kills the helpers that carry its streams, and is an error.
//   - File calls have your process's rights. Elsewhere they have the commands' user's, or on E2B root's.
//   - A listing has no limit. Elsewhere it is limited to 64 MiB, which is about a million entries.
//   - Elsewhere, a Write through a link needs the link's own folder to be writable.
//   - LANG is C.UTF-8, and USER is not set. Elsewhere both are the image's, but a container's USER is "sandbox".
//
// # Writing a provider
//
// The manager acts on what an error proves. So return an [*Error] of the right kind, and set NoEffect only when the
// call certainly did nothing.
//
//   - After [ErrNotFound] the manager reads again, and may declare the sandbox lost or deleted. Use it only when the
//     service itself said so. A proxy's 404 is [ErrUnavailable].
//   - After [ErrNotRunning] it wakes the sandbox, and with NoEffect repeats the call once.
//   - After [ErrCapacity] with a RetryAfter, it slows its sweep.
//   - After ErrUnavailable it assumes that the call may have landed.
//   - It passes any other error on, and keeps the session's sandbox.
//
// Of the optional abilities, [Duplex] matters most, since it makes the toolkit much quicker.
package providers
