package e2b

import (
	"context"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// checkNetwork refuses rules that the service would accept and not keep.
func checkNetwork(allow, deny []string) error {
	for _, allowed := range allow {
		allowedRange, isRange := hosted.ParseRange(allowed)
		if !isRange && strings.ContainsAny(allowed, ":/") {
			return providerkit.Invalid(
				"%.80q is neither a domain nor a range: E2B matches a domain on ports 80 and 443, and takes no port",
				allowed,
			)
		}
		for _, denied := range deny {
			deniedRange, _ := hosted.ParseRange(denied)
			deniesAll := deniedRange.Bits() == 0
			mayOverlap := !isRange || allowedRange.Overlaps(deniedRange) // a domain may resolve to any address
			if mayOverlap && !deniesAll {
				return providerkit.Invalid(
					"on E2B an allowed destination wins over a denied one, "+
						"so DenyOut cannot keep %.80q out of %.80q: narrow Network.Allow instead",
					denied,
					allowed,
				)
			}
		}
	}
	return nil
}

func (p *Provider) warnOfPublicPorts() {
	p.warnOnce.Do(func() {
		p.cfg.Logger.Warn("e2b: the server gave no token for a sandbox's private ports, " +
			"so anybody who knows the sandbox's ID may be able to reach them")
	})
}

// HasPublicPorts reports whether anybody who knows a sandbox's ID can reach its ports. It does not wake it.
func (p *Provider) HasPublicPorts(ctx context.Context, id string) (_ bool, err error) {
	defer providerkit.Describe(ctx, &err, "e2b: inspect", id)
	detail, err := p.get(ctx, id)
	public := detail.Network.AllowPublicTraffic
	return err == nil && (public == nil || *public), err
}
