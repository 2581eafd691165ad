package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"strings"

	"github.com/sandbind/sandbind/providers"
)

var controlCases = []testCase[*providerCheck]{
	{
		name: "Identity",
		rule: "Identity has a kind and an account, and is the same on every call and for every value on that account.",
		why: "A sandbox counts as gone only if the account that made it says so; if the identity changes, " +
			"no loss is ever confirmed.",
		run: func(c *providerCheck) {
			first := c.identity(c.Provider)
			c.create(c.spec())
			c.equal("Identity on a second call", first, c.identity(c.Provider))
			c.equal("Identity through a second value", first, c.identity(c.Second))
		},
	},
	{
		name: "LabelsAndAnnotations",
		rule: "Create, Inspect and List return the spec's labels and annotations unchanged, " +
			"and every sandbox has its own ID.",
		why: "Labels are how the manager knows that a sandbox is this session's, " +
			"and annotations how it recovers a lost store.",
		run: func(c *providerCheck) {
			spec := c.spec()
			spec.Labels["both"] = "label"
			spec.Labels[strings.Repeat("n", 63)] = strings.Repeat("9", 63)
			spec.Annotations = map[string]string{
				"both": "annotation",
				"odd":  ` a=b&c%41+"'<b> é😀 \ `,
				"long": strings.Repeat("é", providers.MaxAnnotation/2),
			}
			created := c.create(spec)
			s := c.connect(c.Provider, created.ID)
			if !path.IsAbs(s.Workdir()) {
				c.failf("Workdir is %q, want an absolute path", s.Workdir())
			}
			c.ok("KeepAlive", s.KeepAlive(c.ctx))
			c.equal("As of a type that no provider has", false, s.As(new(*providerCheck)))
			c.equal("the state after Connect", providers.Running, c.inspect(created.ID).State)
			infos := map[string]providers.Info{"Create": created, "Inspect": c.inspect(created.ID)}
			c.listIs(spec.Labels, created.ID)
			for info, err := range c.Provider.List(c.ctx, spec.Labels) {
				c.ok("List", err)
				infos["List"] = info
			}
			for what, info := range infos {
				c.equal("the labels from "+what, spec.Labels, pick(info.Labels, spec.Labels))
				c.equal("the annotations from "+what, spec.Annotations, pick(info.Annotations, spec.Annotations))
			}
			c.ok("Delete", c.Provider.Delete(c.ctx, created.ID))
			if c.create(c.spec()).ID == created.ID {
				c.failf("the ID %q was used again after its sandbox was deleted", created.ID)
			}
		},
	},
	{
		name: "InvalidSpec",
		rule: "Create refuses an invalid spec, or options that are not its own, with ErrInvalid and no effect.",
		why:  "A setting that is dropped in silence may be the one that blocks the network.",
		run: func(c *providerCheck) {
			for what, spoil := range map[string]func(*providers.Spec){
				"foreign options": func(s *providers.Spec) { s.Options = struct{ Foreign bool }{true} },
				"a bad label":     func(s *providers.Spec) { s.Labels["Not Valid"] = "x" },
				"a bad variable":  func(s *providers.Spec) { s.Env = map[string]string{"A=B": "x"} },
			} {
				spec := c.spec()
				spoil(&spec)
				c.refused("Create with "+what, errOf(c.tryCreate(c.ctx, c.Provider, spec)), providers.ErrInvalid)
			}
		},
	},
	{
		name: "List",
		rule: "List comes to yield every sandbox that has all the given labels, across pages, and no other. " +
			"It can be stopped early.",
		why: "A sandbox whose ID was lost in a crash is found only this way.",
		run: func(c *providerCheck) {
			var all, odd []string
			for i := range cmp.Or(c.harness.ListSize, 5) {
				spec := c.spec()
				spec.Labels["parity"] = []string{"1-even", "1"}[i%2]
				all = append(all, c.create(spec).ID)
				if i%2 == 1 {
					odd = append(odd, all[i])
				}
			}
			if c.harness.Abilities&Suspend != 0 {
				c.connect(c.Provider, all[0])
				c.ok("Suspend", c.Provider.Suspend(c.ctx, all[0]))
			}
			c.listIs(map[string]string{runLabel: c.run}, all...)
			c.listIs(map[string]string{runLabel: c.run, "parity": "1"}, odd...)
			c.listIs(map[string]string{runLabel: c.run, "parity": "none"})
			for range c.Provider.List(c.ctx, map[string]string{runLabel: c.run}) {
				break
			}
		},
	},
	{
		name: "Suspend",
		rule: "Suspend stops a sandbox with its files and may be repeated; only Connect wakes it. " +
			"Or else it is ErrUnsupported, if so declared.",
		why: "Idle sandboxes are suspended, and their users come back for the files. " +
			"A read that wakes them costs money.",
		run: func(c *providerCheck) {
			b := c.box()
			b.write("file", "kept")
			if c.harness.Abilities&Suspend == 0 {
				err := c.Provider.Suspend(c.ctx, b.ID())
				c.is("Suspend, which the harness does not declare,", err, errors.ErrUnsupported)
				c.equal("the file", "kept", b.read("file"))
				return
			}
			for range 2 {
				c.ok("Suspend", c.Provider.Suspend(c.ctx, b.ID()))
				c.equal("the state after Suspend", providers.Suspended, c.inspect(b.ID()).State)
				c.ok("a repeated Suspend", c.Second.Suspend(c.ctx, b.ID()))
				for what, err := range b.everyCall(c.ctx) {
					c.refused(what+" on a suspended sandbox", err, providers.ErrNotRunning)
					c.isNot(what+" on a suspended sandbox", err, providers.ErrNotFound, fs.ErrNotExist)
				}
				if err := b.KeepAlive(c.ctx); err != nil {
					c.isNot("KeepAlive on a suspended sandbox", err, providers.ErrNotFound)
				}
				c.ok("List", firstError(c.Provider.List(c.ctx, map[string]string{runLabel: c.run})))
				c.inspect(b.ID())
				state := c.inspect(b.ID()).State
				c.equal("the state after Inspect, List and calls on an old handle", providers.Suspended, state)
				b.Sandbox = c.connect(c.Second, b.ID())
				c.equal("the state after Connect", providers.Running, c.inspect(b.ID()).State)
				c.equal("the file after a suspend", "kept", b.read("file"))
			}
			c.ok("Suspend", c.Provider.Suspend(c.ctx, b.ID()))
			c.ok("Delete of a suspended sandbox", c.Provider.Delete(c.ctx, b.ID()))
			c.is("Inspect afterwards", errOf(c.Provider.Inspect(c.ctx, b.ID())), providers.ErrNotFound)
		},
	},
	{
		name: "Delete",
		rule: "When Delete returns nil the sandbox reads as gone, and no other does. From then on every call on it, " +
			"Delete included, is ErrNotFound.",
		why: "On nil the manager forgets the sandbox. Only it can tell whether a not-found means gone, " +
			"or the wrong account.",
		run: func(c *providerCheck) {
			b := c.box()
			bystander := c.box()
			b.write("file", "doomed")
			bystander.write("file", "kept")
			c.ok("Delete", c.Second.Delete(c.ctx, b.ID()))
			c.notFound("a deleted sandbox", c.Provider, b.ID())
			for what, err := range b.everyCall(c.ctx) {
				c.is(what+" on a deleted sandbox", err, providers.ErrNotFound)
				c.isNot(what+" on a deleted sandbox", err, fs.ErrNotExist)
			}
			other := bystander.ID()
			for _, id := range []string{"", "..", "../" + other, other + "?x", other + "/", "*"} {
				c.isNot(fmt.Sprintf("Delete of the ID %q", id), c.Provider.Delete(c.ctx, id))
			}
			c.equal("another sandbox's file", "kept", bystander.read("file"))

			fresh := c.create(c.spec())
			c.ok("Delete straight after Create", c.Provider.Delete(c.ctx, fresh.ID))
			c.is("Inspect afterwards", errOf(c.Provider.Inspect(c.ctx, fresh.ID)), providers.ErrNotFound)
		},
	},
	{
		name: "CancelledCalls",
		rule: "A call whose context is done returns an error that wraps the context's, and has no effect.",
		why:  "A failure that passes for success, or for not-found, makes the manager forget a sandbox that exists.",
		run: func(c *providerCheck) {
			b := c.box()
			ctx := c.cancelled()
			b.write("file", "kept")
			errs := b.everyCall(ctx)
			maps.Copy(errs, c.everyControlCall(ctx, c.Provider, b.ID()))
			for what, err := range errs {
				c.is(what+" with a cancelled context", err, context.Canceled)
				c.isNot(what+" with a cancelled context", err, providers.ErrNotFound, fs.ErrNotExist)
			}
			c.equal("the file afterwards", "kept", b.read("file"))
		},
	},
	{
		name:  "OtherAccount",
		rule:  "Another account has another identity, and can neither see nor change this account's sandboxes.",
		why:   "If its identity were the same, a swapped key would make every workspace look lost.",
		needs: OtherAccount,
		run: func(c *providerCheck) {
			b := c.box()
			b.write("file", "kept")
			if c.identity(c.OtherAccount) == c.identity(c.Provider) {
				c.failf("both accounts have the identity %v", c.identity(c.Provider))
			}
			c.notFound("another account's sandbox", c.OtherAccount, b.ID())
			c.listIs(map[string]string{runLabel: c.run}, b.ID())
			for info, err := range c.OtherAccount.List(c.ctx, map[string]string{runLabel: c.run}) {
				c.failf("the other account's List yielded %q and the error %v", info.ID, err)
			}
			c.equal("the file afterwards", "kept", b.read("file"))
		},
	},
	{
		name:  "Unauthorized",
		rule:  "Refused credentials give ErrUnauthorized with no effect, and never ErrNotFound.",
		why:   "A revoked key must not make every workspace look lost.",
		needs: Unauthorized,
		run: func(c *providerCheck) {
			for what, err := range c.everyControlCall(c.ctx, c.Unauthorized, c.box().ID()) {
				c.refused(what+" with refused credentials", err, providers.ErrUnauthorized)
				c.isNot(what+" with refused credentials", err, providers.ErrNotFound)
			}
		},
	},
	{
		name:  "Unreachable",
		rule:  "No answer, or a gateway's, gives ErrUnavailable, and never ErrNotFound or success.",
		why:   "An outage must not make every workspace look lost, or a delete look done.",
		needs: Unreachable,
		run: func(c *providerCheck) {
			for what, err := range c.everyControlCall(c.ctx, c.Unreachable, c.box().ID()) {
				c.is(what+" with no answer", err, providers.ErrUnavailable)
				c.isNot(what+" with no answer", err, providers.ErrNotFound)
			}
		},
	},
	{
		name:  "OverCapacity",
		rule:  "A create that a quota refuses gives ErrCapacity.",
		why:   "The host tells its user to wait, instead of reporting an outage.",
		needs: OverCapacity,
		run: func(c *providerCheck) {
			c.is("Create over the quota", errOf(c.tryCreate(c.ctx, c.OverCapacity, c.spec())), providers.ErrCapacity)
		},
	},
}

func (c *providerCheck) identity(p providers.Provider) providers.Identity {
	identity, err := p.Identity(c.ctx)
	c.ok("Identity", err)
	if identity.Kind == "" || identity.Account == "" {
		c.failf("Identity is %+v, want a kind and an account", identity)
	}
	return identity
}

func (c *providerCheck) refused(what string, err, kind error) {
	c.is(what, err, kind)
	if !providers.NoEffect(err) {
		c.failf("%s returned the error %v, want one with NoEffect set", what, err)
	}
}

func (c *providerCheck) callsOn(ctx context.Context, p providers.Provider, id string) map[string]error {
	errs := map[string]error{"Inspect": errOf(p.Inspect(ctx, id)), "Connect": errOf(p.Connect(ctx, id))}
	if c.harness.Abilities&Suspend != 0 {
		errs["Suspend"] = p.Suspend(ctx, id)
	}
	errs["Delete"] = p.Delete(ctx, id)
	return errs
}

func (c *providerCheck) everyControlCall(ctx context.Context, p providers.Provider, id string) map[string]error {
	errs := c.callsOn(ctx, p, id)
	errs["Create"] = errOf(c.tryCreate(ctx, p, c.spec()))
	errs["List"] = firstError(p.List(ctx, map[string]string{runLabel: c.run}))
	return errs
}

func (c *providerCheck) notFound(of string, p providers.Provider, id string) {
	for what, err := range c.callsOn(c.ctx, p, id) {
		c.is(what+" of "+of, err, providers.ErrNotFound)
		c.isNot(what+" of "+of, err, fs.ErrNotExist)
	}
}

func (c *providerCheck) listIs(labels map[string]string, ids ...string) {
	want := map[string]bool{}
	for _, id := range ids {
		want[id] = true
	}
	c.eventually(fmt.Sprintf("List of %v", labels), want, func() any {
		got := map[string]bool{}
		for info, err := range c.Second.List(c.ctx, labels) {
			c.ok("List", err)
			got[info.ID] = true
		}
		return got
	})
}

// pick returns the part of have whose names are in want.
func pick(have, want map[string]string) map[string]string {
	picked := map[string]string{}
	for name := range want {
		if value, ok := have[name]; ok {
			picked[name] = value
		}
	}
	return picked
}
