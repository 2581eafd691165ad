package main

import (
	"context"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers/e2b"
)

// portSample is how many of an environment's newest sandboxes are asked about their ports.
const portSample = 5

const publicPortsRisk = "anybody who knows a sandbox's ID can reach its ports, and on the template " +
	"code-interpreter-v1 can run code as root. E2B cannot change that in place: see 'sandbind move'"

// portChecks tells whether an E2B environment's ports are public. It asks about the newest sandboxes, if there are any,
// since the application's options are not in the config file.
func (a *app) portChecks(ctx context.Context, environment string, newest []binding.Entry) []checkView {
	p, isE2B := a.openedProvider(environment).(*e2b.Provider)
	if !isE2B {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var asked, public int
	for _, e := range newest {
		isPublic, err := p.HasPublicPorts(ctx, e.ID)
		if err != nil {
			continue // the sandbox may be gone
		}
		asked++
		if isPublic {
			public++
		}
	}

	name := "ports of " + environment
	cfg, _ := a.environmentConfig(environment) // the provider was made from it
	switch {
	case public > 0:
		detail := fmt.Sprintf("public on %d of the %d newest sandboxes: %s", public, asked, publicPortsRisk)
		return []checkView{warningCheck(name, detail)}
	case cfg.PublicPorts:
		return []checkView{warningCheck(name, "public on new sandboxes: "+publicPortsRisk)}
	case asked > 0:
		return []checkView{okCheck(name, fmt.Sprintf("private on the %d newest sandboxes", asked))}
	default:
		return []checkView{okCheck(name, "private on new sandboxes")}
	}
}
