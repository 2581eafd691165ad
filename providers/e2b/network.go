package e2b

import (
	"context"
	"net/netip"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// checkNetwork refuses rules that the service would accept and not keep.
func checkNetwork(allow, deny []string) error {
	for _, allowed := range allow {
		allowedRange, isRange := parseRange(allowed)
		if !isRange && strings.ContainsAny(allowed, ":/") {
			return providerkit.Refuse(providers.ErrInvalid, "%.80q is neither a domain nor a range: E2B matches a domain on ports 80 and 443, and takes no port", allowed)
		}
		for _, denied := range deny {
			if deniedRange, _ := parseRange(denied); deniedRange.Bits() != 0 && (!isRange || allowedRange.Overlaps(deniedRange)) {
				return providerkit.Refuse(providers.ErrInvalid, "on E2B an allowed destination wins over a denied one, so DenyOut cannot keep %.80q out of %.80q: narrow Network.Allow instead", denied, allowed)
			}
		}
	}
	return nil
}

func parseRange(text string) (_ netip.Prefix, ok bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix, err == nil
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
