// Package lifecycle gives each session one sandbox, and keeps track of it. A sandbind.Client makes and runs a
// [Manager] for you, so most applications need only this package's [Policy], [Pool] and [Hooks].
//
// A manager joins a [binding.Store] to one or more providers. To use one alone, take a [Lease] for each turn:
//
//	m, err := lifecycle.New(ctx, store, cfg)
//	go m.Run(context.Background()) // the sweep, which suspends and deletes
//
//	lease, err := m.Acquire(ctx, key, lifecycle.Exclusive(), lifecycle.Checked())
//	defer lease.Release()
//
// Nothing is then saved unless you attach workspace.Backups. On SIGTERM, call [Manager.Shutdown] and then
// [Manager.Close]. Any number of managers may share a store, if their clocks are within 5 s of each other.
//
// # States
//
// The store has one record for each session, which lists every sandbox that the session may still own. At most one of
// those is Creating, Ready or Suspended, and that is the current one. A Retained sandbox is no longer the session's,
// and is kept for a while in case you want it back. A Deleting one stays on record until it is confirmed gone. A token
// names one try at creating a sandbox, and so one workspace.
//
// After an expiry the session keeps a small record for a year, from which [Lease.Predecessor] tells of it.
//
// # Leases
//
// A manager's leases on a sandbox share one hold on the record. The hold lasts 30 s, is renewed every 10 s, and is
// dropped 1 s after the last release. It blocks suspend and delete, and keeps the provider's own timer fresh. That
// timer is a backstop for when no manager runs, and only suspends. Unless Spec.IdleTimeout says otherwise it is twice
// [Policy.SuspendAfter], within 5 to 60 minutes.
//
// Without [Checked], Acquire does not ask the provider on every turn. If someone deletes the sandbox, the next command
// fails with [providers.ErrNotFound], and the turn after that gets a new one. If someone only stops it, the lease wakes
// it and goes on, and its origin may be [Reused]. For that, a call whose input cannot be rewound first makes one small
// request.
//
// An ordinary lease waits for an [Exclusive] one, even one that is still waiting itself. Providers cannot fence, so the
// commands of a turn whose process died may outlast its lease: see [Lease.PreviousTurnCut]. An ordinary lease that is
// cut off from the store does not end itself, and after a forced destroy a turn takes a second to hear of it. Either
// can overlap the next turn.
//
// An outage of the store stops new leases and sweeps, and kills no command. If only one manager is cut off, the others
// take its sandboxes for idle after 35 s, and its commands have SuspendAfter from then.
//
// Every call has a deadline: 10 s for the store, 30 s for Lookup and Limits, and for the provider 1 minute to read,
// 3 to delete, and 5 to wake or suspend. [Config.OperationTimeout] bounds a creation, a save, a move and any hook.
//
// # One sandbox for each turn
//
// Under [Policy.PerTurn], turns that overlap share a sandbox, and no others do. Other managers cannot tell a dead
// manager from one that is cut off, so for 35 s its turn counts as running. After that a new turn waits up to 25 s,
// saves the old sandbox, retains it, and gets its own. The old one is deleted once it has been idle for SuspendAfter.
// If a turn's save has failed, the next Acquire tries it for 30 s more, and then returns the unsaved sandbox.
//
// # Failed creations, and loss
//
// A creation that fails is never adopted. If its ID is unknown, it is looked for by its token for an hour. After two
// such failures further tries back off, for up to 2 minutes, with [ErrBusy]. A session with 48 sandboxes on record gets
// no more.
//
// A sandbox is lost only when the account is the one that made it, and two reads 2 s apart agree. The same rule decides
// when "not found" confirms a delete. A lost sandbox is retained for a day, and is looked for after 10 minutes and
// again before its end. If it turns out alive there is an [EventFound], and it is kept for its DeleteAfter:
// [Manager.Open] reads it, and [Manager.Reinstate] swaps it back.
//
// If credentials report another account and can see one of the old account's sandboxes, that proves a key rotation,
// for all of them. Until then a missing sandbox is [ErrAccountChanged].
//
// If a wake may still be in flight when a sandbox is deleted, the delete is repeated 10 minutes later, since E2B lets a
// resume outlive a delete.
//
// # Saves
//
// A failed Save hook is tried again after 30 s, and then at doubling pauses of up to a day. A returning user never
// waits for a save, except for the one that ends a PerTurn turn. The hook's context then ends, at once in the same
// manager and within a second in another.
//
// A sandbox remembers that Save, BeforeReplace or Usage guards it. A manager without that hook, such as the CLI's,
// reports the step and leaves it. If you remove one for good, keep a hook that returns nil until those sandboxes are
// gone.
//
// # Caps
//
// A sandbox counts against a cap from before it is created or woken until it is confirmed stopped, lost or deleted. A
// cap may be up to 100,000. If a create or a wake gets no answer, the sandbox may be running, so it counts until that
// is known: for up to an hour after a create, when only its session's next try can use the place, and for 10 minutes
// after a wake.
//
// A move, a rewind and a session's next sandbox take over the old one's place under its tenant's cap. Under an
// environment's cap they need a place of their own. A sandbox that was running before there was a cap needs a place at
// its next turn. A manager that finds a cap of over 32 full refuses for a short while without looking again: 2 s for a
// cap of 1,000.
//
// # The sweep
//
// Managers need no leader: each takes what is due in its own random order, and skips what another has done. Each
// environment starts with eight records at once, doubles that while its steps succeed, and halves it on a timeout or a
// rate limit. Saves have a queue of their own. While a sandbox waits for its save, [Manager.Run] keeps the provider's
// timer from stopping it, for up to an hour, if it has a worker to spare. A step that fails backs off from 30 s to an
// hour, with up to 10% of jitter.
//
// An environment is stalled when its lookup fails, when its provider asks for a pause of over 30 s, or when three steps
// in a row get no answer, or eight an error. An environment that this manager does not know counts as stalled too. Run
// keeps trying it. [Manager.Sweep] skips the rest of it unless its errors come promptly, remembers nothing between
// calls, and does not call OnSweep. A record that is corrupt is left alone.
//
// A store that was restored from a backup has old idle times. So after a gap in sweeping, what was idle before the gap
// ended is suspended and kept for a day more, or without a Save hook for its whole DeleteAfter. An expiry waits like
// this only once. A gap is over an hour with no sweep, and over twice the time between the two sweeps before, and a
// store's first sweep ends one. With a Save hook, a sandbox that has been idle for over an hour is also woken and saved
// before it expires. If its record says that it is saved and it will not wake, it expires after 30 tries.
//
// # Rate limits
//
// When a provider refuses one of the sweep's calls with a RetryAfter, this manager pauses the sweep of that account for
// as long. It then starts steps a little more slowly than the rate that was refused, and speeds up while none is.
// Purges, retirements and pools keep the same pace.
//
// Users' calls never wait for that pace. If one is refused, the sweep makes way for up to 2 s, and the manager tries
// any call but a create again for as long. So where users alone come near the limit, about one acquire in a hundred
// can fail. Once a create has been refused, Acquire sends no other until the wait has passed, and fails with
// [providers.ErrCapacity] if over 2 s of it are left.
//
// # Pools
//
// A process refills a pool a quarter of a second after it takes a sandbox, and within 5 s after another process does.
// After a failure it makes one at a time, at pauses that double up to 5 minutes. A sandbox is replaced in the last
// quarter of [Pool.MaxAge], and a dead one is passed over. Moves, rebuilds and rewinds always create. Shutdown does not
// wait for a Warm hook that runs for the pool.
//
// A looked-up environment's pool is kept by each process that calls Run and has made a sandbox there. Change its
// Version with its Pool. A pool that no process keeps is deleted within 15 minutes. Retire an environment before you
// remove it from the configuration, or nothing can delete its sandboxes.
//
// In a rolling deploy, each new process discards what was made before it started. What the old processes make
// afterwards goes only to their own sessions, and is replaced within 6 minutes of their end.
package lifecycle
