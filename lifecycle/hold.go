package lifecycle

import (
	"context"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/caps"
	"github.com/sandbind/sandbind/lifecycle/internal/holds"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// holdResult is how a step towards holding a sandbox ended.
type holdResult struct {
	state holdState

	// These are set if it is held.
	record binding.Binding
	env    *environment
	handle *remote.Handle
	origin Origin
	// interrupts is the sandbox's count when its hold was written. Only the caller who started the attempt may use it.
	interrupts *int

	// filledBy has the sessions that fill the cap, if it is overCap.
	filledBy []binding.Key
}

type holdState int

const (
	tryAgain holdState = iota // the record has changed, or is busy: without an error, read it and decide again
	refused                   // the record forbids the hold, and the error says why
	overCap                   // a cap is full, and the error says which
	held
)

// notHeld returns the result of a step whose rule did not go through.
func notHeld(outcome rules.Outcome) holdResult {
	if outcome == rules.Refused {
		return holdResult{state: refused}
	}
	return holdResult{state: tryAgain}
}

// notAdmitted returns the result of a step that failed with an admission's error.
func notAdmitted(admission *caps.Admission) holdResult {
	if admission.Full() {
		return holdResult{state: overCap, filledBy: admission.FilledBy()}
	}
	return holdResult{state: tryAgain}
}

// obtainHold is the body of an attempt. It takes the step that the record calls for until this manager holds
// the sandbox, or nobody is waiting any more.
func (m *Manager) obtainHold(ctx context.Context, a *attempt, b binding.Binding) (holdResult, error) {
	for tries := 1; ; tries++ {
		result, err := m.stepTowardsHold(ctx, a, b)
		if result.state == held || err != nil {
			return result, err
		}
		if err := pollPause(ctx, tries); err != nil || !a.wanted() {
			return holdResult{}, err
		}
		b, err = m.records.Read(ctx, b.Key)
		if err != nil {
			return holdResult{}, err
		}
	}
}

func (m *Manager) stepTowardsHold(ctx context.Context, a *attempt, b binding.Binding) (holdResult, error) {
	if rules.NeedsTidy(&b) {
		tidied, err := m.records.ApplyTo(ctx, b, rules.OnlyTidy)
		if err != nil {
			return holdResult{}, err
		}
		b = tidied.Record
	}
	now := m.records.Now()
	need, e, err := rules.Admit(&b, a.req, now)
	if err == nil {
		err = a.observe(&b, now)
	}
	switch {
	case err != nil:
		return holdResult{state: refused}, err
	case need == rules.NeedWait:
		return holdResult{state: tryAgain}, nil
	case need == rules.NeedCreate:
		return m.createAndHold(ctx, a, b)
	}

	env, err := m.envs.get(ctx, e.Environment)
	if err != nil {
		return holdResult{}, err
	}
	use := rules.Use{Request: a.req, Hooks: m.has, PerTurn: env.policy.PerTurn}
	if env.policy.isSet() {
		use.Policy = new(env.policy.stored())
	}
	if need == rules.NeedEndTurn {
		saveFailed, err := m.endTurn(ctx, env.Env, b, *e)
		if !saveFailed {
			return holdResult{state: tryAgain}, err // If the turn has ended, the next step is to create.
		}
		use.AfterFailedSave = true
	}
	if err := checkUpToDate(a.req, env, e); err != nil {
		return holdResult{state: refused}, err
	}
	result, err := m.holdExisting(ctx, a, env, b, e, use)
	if use.AfterFailedSave && e.State == binding.Suspended {
		result.origin = Woken // The save woke it.
	}
	return result, err
}

// holdExisting puts a hold on one of b's sandboxes and gets a handle on it, waking it if need be.
func (m *Manager) holdExisting(
	ctx context.Context,
	a *attempt,
	env *environment,
	b binding.Binding,
	before *binding.Entry,
	use rules.Use,
) (holdResult, error) {
	underCaps := use.Request.Mode != rules.Upkeep
	var admission caps.Admission
	if underCaps {
		admission = m.newAdmission(b.Key, env, before.Slots, rules.MustBeRunning(before, m.records.Now()))
		if err := admission.Choose(ctx, rules.TenantCap, rules.EnvironmentCap); err != nil {
			return notAdmitted(&admission), err
		}
		use.Slots = admission.Slots()
	}

	hold := m.holds.Pin(rules.Ref{Key: b.Key, Token: before.Token}, use.Request.Mode)
	defer hold.Unpin()
	added, err := hold.Write(ctx, b, rules.AddHold(hold.Term, use))
	if added.Outcome != rules.Done {
		return notHeld(added.Outcome), err
	}
	a.noteHeld(before.Token, m.records.Now())
	if underCaps {
		added, err = admission.Take(ctx, added.Record, before.Token)
		if added.Outcome != rules.Done {
			return notAdmitted(&admission), err
		}
	}
	return m.connectHeld(ctx, hold, env, added.Record, before, use.Request)
}

// connectHeld gets a handle on a sandbox that is held on b. before is its entry from before the hold.
func (m *Manager) connectHeld(
	ctx context.Context,
	hold *holds.Hold,
	env *environment,
	b binding.Binding,
	before *binding.Entry,
	req rules.Request,
) (holdResult, error) {
	e := *b.Entry(hold.Token)
	handle := m.holds.Handle(rules.Ref{Key: b.Key, Token: e.Token})
	if handle.Reusable(&e, env.Env) {
		return m.attachHandle(ctx, hold, holdResult{state: held, record: b, env: env, handle: handle, origin: Reused})
	}

	var conn connection
	var err error
	if handle != nil && handle.Stale() || rules.IsBilled(&e) {
		conn, err = m.connect(ctx, env.Env, b, e) // Only a look beforehand shows whether it had stopped.
	} else {
		conn, err = m.connectAtOnce(ctx, env.Env, b, e, before)
	}
	switch conn.state {
	case connected:
		return m.attachHandle(ctx, hold, holdResult{
			state:      held,
			record:     conn.record,
			env:        env,
			handle:     conn.handle,
			origin:     conn.origin,
			interrupts: &e.Turns.Interrupts,
		})
	case confirmedLost:
		err = m.setLostAside(ctx, req, e, rules.IsUnusedPrewarm(before), conn.loss) // The next step is to create.
	}
	if err != nil {
		m.reportFailure(StepConnect, b.Key, &e, err)
	}
	return holdResult{state: tryAgain}, err
}

// attachHandle makes a sandbox fit for use, and lets the hold back leases. Under a per-turn policy, this is where the
// turn starts.
func (m *Manager) attachHandle(ctx context.Context, hold *holds.Hold, result holdResult) (holdResult, error) {
	b, err := m.closeNetwork(ctx, result.record, hold.Token, result.handle)
	if err != nil {
		return holdResult{}, err
	}
	warmed, err := m.rewarm(ctx, b, hold, result.handle)
	if err != nil || warmed.Outcome == rules.Stale {
		return holdResult{}, err
	}
	result.record = warmed.Record

	e := result.record.Entry(hold.Token)
	isPerTurn := result.env.policy.PerTurn && hold.Mode.IsTurn()
	if isPerTurn && e != nil && e.State.Current() && !e.Turns.Single {
		started, err := hold.Write(ctx, result.record, rules.StartTurn(hold.Term))
		if started.Outcome != rules.Done {
			return notHeld(started.Outcome), err
		}
		result.record = started.Record
	}
	hold.Attach(result.handle)
	return result, nil
}
