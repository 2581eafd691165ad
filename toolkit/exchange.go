package toolkit

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// ask sends the guest a call's work, of which none is only for the news. A call asks once.
func (c *call) ask(ctx context.Context, work wire.Call, opts guest.Options) error {
	work.Name = c.name
	work.ID = c.id
	work.Content = c.content
	work.Turn = c.turn
	work.Reserved = c.reservedPaths()
	opts.DespiteHalt = true
	if work.Shell != nil || work.Poll != nil || work.Cell != nil {
		opts.Stop = wire.StopCall
		opts.StopName = c.name
	}
	var err error
	c.outcome, err = guest.Do(ctx, c.lease, wire.RunCall, work, opts)
	c.hasAsked = err == nil
	return err
}

// askForText is ask for a file tool.
func (c *call) askForText(ctx context.Context, work wire.Call) error {
	if err := c.ask(ctx, work, guest.Options{}); err != nil {
		return err
	}
	c.sayText()
	return nil
}

func (c *call) sayText() { c.say("%s", cut(c.outcome.Text, 2*c.cfg.MaxOutput+4<<10)) }

func digest(value any) string {
	encoded, _ := json.Marshal(value) // It has only text, numbers, lists and maps.
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}

// reservedPaths returns the provider's own paths in the workspace.
func (c *call) reservedPaths() (names []string) {
	var provider providers.Reserved
	if !c.lease.As(&provider) {
		return nil
	}
	for _, reserved := range provider.ReservedPaths() {
		if name, inside := providerkit.Below(c.lease.Workdir(), reserved); inside {
			names = append(names, name)
		}
	}
	return names
}

// acknowledge tells the guest what the result carries, if that is anything which it would otherwise tell again.
func (c *call) acknowledge(ctx context.Context) {
	r := c.receipt
	isEmpty := len(r.NoticeIDs)+len(r.Yielded)+len(r.Ended)+len(r.RestartID) == 0
	if isEmpty && len(c.result.Notices) == 0 && !c.heardChanged {
		return
	}
	r.Call = c.outcome.Name
	r.Told = c.result.Notices
	r.Heard = c.heard.String()
	_ = guest.CleanUp(ctx, c.lease, wire.Acknowledge, r) // If it fails, the model hears these things twice.
}

// Warm installs and starts the program that runs the tools, which the first call would otherwise do. Call it from a
// pool's Warm hook.
func Warm(ctx context.Context, s providers.Sandbox) error {
	if isFake(s) {
		return nil
	}
	if err := guest.Warm(ctx, s); err != nil {
		return fmt.Errorf("toolkit: %w", err)
	}
	return nil
}
