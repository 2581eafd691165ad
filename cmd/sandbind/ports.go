package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers/e2b"
)

// portSample is how many of an environment's newest sandboxes are asked about their ports.
const portSample = 5

const publicPortsRisk = "anybody who knows a sandbox's ID can reach its ports, and on the template " +
	"code-interpreter-v1 can run code as root. E2B cannot change that in place: see 'sandbind move'"

// examinePorts goes by sandboxes where there are any, since the application's options are not in the config file.
func (a *app) examinePorts(ctx context.Context, name string, newest []binding.Entry) []checkView {
	a.mu.Lock()
	p, isE2B := a.providers[name].(*e2b.Provider)
	a.mu.Unlock()
	if !isE2B {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	asked, public := 0, 0
	for _, e := range newest {
		if isPublic, err := p.HasPublicPorts(ctx, e.ID); err == nil { // it may be gone
			asked++
			if isPublic {
				public++
			}
		}
	}
	check := checkView{"ports of " + name, "ok", "private on new sandboxes"}
	described, _ := a.settingsOf(name) // its provider was made from them
	switch {
	case public > 0:
		check.Status = "warning"
		check.Detail = fmt.Sprintf("public on %d of the %d newest sandboxes: %s", public, asked, publicPortsRisk)
	case described.PublicPorts:
		check.Status = "warning"
		check.Detail = "public on new sandboxes: " + publicPortsRisk
	case asked > 0:
		check.Detail = fmt.Sprintf("private on the %d newest sandboxes", asked)
	}
	return []checkView{check}
}
