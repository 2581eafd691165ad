package sandbind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/functions"
	"github.com/sandbind/sandbind/toolkit/inputs"
)

// Function is one of the application's that code in a sandbox may call. Make it with [Func].
type Function = functions.Function

// Func returns a function for [Config.Functions]. A cell calls it as app.NAME(…), and a command as "app NAME". It runs
// in this process, with the turn's context, from which [KeyOf] tells whose call it is. [functions.New] describes In.
func Func[In, Out any](name, description string, run func(context.Context, In) (Out, error)) Function {
	return functions.New(name, description, run)
}

// Visible marks a function's error as one whose text the sandbox and the model may see. Any other is only logged.
func Visible(err error) error { return functions.Visible(err) }

// KeyOf returns the session of the turn that a context comes from, or the zero Key.
func KeyOf(ctx context.Context) Key {
	if t, ok := ctx.Value(turnKey{}).(*Turn); ok {
		return t.key
	}
	return Key{}
}

// Input is a tree of files that a session's code can read, such as its attachments.
type Input = inputs.Input

// offer is what the host gives one session for one turn.
type offer struct {
	functions []Function
	inputs    []Input
	kit       *toolkit.Kit
}

func (c *Client) offerFor(ctx context.Context, key Key) (*offer, error) {
	o := &offer{functions: c.cfg.Functions}
	if c.cfg.FunctionsFor != nil {
		more, err := c.cfg.FunctionsFor(ctx, key)
		if err != nil {
			return nil, err
		}
		o.functions = slices.Concat(o.functions, more)
	}
	var err error
	if c.cfg.Inputs != nil {
		o.inputs, err = c.cfg.Inputs(ctx, key)
	}
	if err := cmp.Or(err, functions.Check(o.functions), inputs.Check(o.inputs)); err != nil {
		return nil, err
	}
	o.kit, err = c.kit.With(functions.Describe(o.functions, c.functionOptions(key, "")), toolkit.Additions{Key: key})
	return o, err
}

func (c *Client) functionOptions(key Key, turn string) *functions.Options {
	return &functions.Options{
		Turn:     turn,
		AtOnce:   c.cfg.FunctionsAtOnce,
		MaxCalls: c.cfg.MaxFunctionCalls,
		Logger:   c.cfg.Logger.With("tenant", key.Tenant, "session", key.Session),
	}
}

// skillsKey names one version of a session's input.
type skillsKey struct {
	key           Key
	name, version string
}

// describeInputs reads an input's skills once for each version.
func (c *Client) describeInputs(key Key, all []Input) toolkit.Additions {
	byName := map[string][]inputs.Skill{}
	for _, input := range all {
		if input.Skills {
			byName[input.Name] = c.skillsOf(key, input)
		}
	}
	return inputs.Describe(all, byName)
}

func (c *Client) skillsOf(key Key, input Input) []inputs.Skill {
	version := skillsKey{key, input.Name, input.Version}
	c.mu.Lock()
	skills, isKnown := c.skills.Get(version)
	c.mu.Unlock()
	if isKnown {
		return skills
	}
	skills, problems := inputs.ReadSkills(input)
	isLasting := input.Version != ""
	for _, problem := range problems {
		c.warn("the model is not told of a skill", key, problem)
		isLasting = isLasting && errors.Is(problem, inputs.ErrMalformed)
	}
	if isLasting {
		c.mu.Lock()
		c.skills.Put(version, skills)
		c.mu.Unlock()
	}
	return skills
}

// offerOnce asks the host once for each turn, so that what the model is told is what it gets.
func (t *Turn) offerOnce(ctx context.Context) (*offer, error) {
	select {
	case t.offering <- struct{}{}:
		defer func() { <-t.offering }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if t.offer != nil {
		return t.offer, nil
	}
	o, err := t.client.offerFor(ctx, t.key)
	if err != nil {
		return nil, err
	}
	t.offer = o
	return o, nil
}

// supply gives a sandbox the turn's inputs, and starts to answer its functions.
func (t *Turn) supply(ctx context.Context, lease *lifecycle.Lease) error {
	cfg := t.client.cfg
	o, err := t.offerOnce(ctx)
	if err != nil {
		return err
	}
	if err := t.connect(lease); err != nil {
		return err
	}
	if cfg.Inputs != nil {
		if err := t.syncInputs(ctx, lease, o.inputs); err != nil {
			return err
		}
	}
	if len(cfg.Functions) == 0 && cfg.FunctionsFor == nil {
		return nil
	}
	stop, err := functions.Serve(t.ctx, lease, o.functions, t.client.functionOptions(t.key, t.label))
	if errors.Is(err, providers.ErrCapacity) { // The model must be able to clear a full disk.
		t.client.warn("a sandbox has no functions", t.key, err)
		return nil
	}
	if err == nil {
		t.stops = append(t.stops, stop)
	}
	return err
}

func (t *Turn) syncInputs(ctx context.Context, lease *lifecycle.Lease, all []Input) error {
	report, err := inputs.Sync(ctx, lease, all)
	if err != nil {
		return err
	}
	for _, skipped := range report.Skipped {
		t.client.warn("an input is not whole", t.key, skipped)
	}
	for _, name := range slices.Sorted(maps.Keys(report.Failed)) {
		err := report.Failed[name]
		t.client.warn("an input was not brought up to date", t.key, fmt.Errorf("%s: %w", name, err))
		text := fmt.Sprintf(
			"The files of %q could not be given to the sandbox, so it may lack some or have old ones.",
			name,
		)
		if errors.Is(err, inputs.ErrLimit) {
			text += " They are too many, or too large."
		}
		t.notice(NoticeInput, text)
	}
	for _, notice := range report.Notices {
		if err := toolkit.Notify(ctx, lease, notice); err != nil {
			t.client.warn("the model was not told of its inputs", t.key, err)
		}
	}
	return nil
}
