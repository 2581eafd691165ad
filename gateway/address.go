package gateway

import (
	"context"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Localhost is a sandbox's name for this machine's 127.0.0.1, since "localhost" there is the sandbox. Its rule must be
// Private.
const Localhost = "host.sandbind.internal"

// ownNames are those that a sandbox's programs reach without the proxy.
var ownNames = []string{"localhost", "127.0.0.1", "::1", "0.0.0.0"}

// target is a host in its canonical form, and a port.
type target struct {
	host string
	port int
}

func (t target) String() string { return net.JoinHostPort(t.host, strconv.Itoa(t.port)) }

// parseTarget takes a host with a port, or one with none.
func parseTarget(authority string, defaultPort int) (_ target, ok bool) {
	host, digits, err := net.SplitHostPort(authority)
	port, isPort := parsePort(digits)
	if err != nil {
		host = authority
		port = defaultPort
		isPort = defaultPort != 0
	}
	host, isHost := canonicalHost(host)
	if !isHost || !isPort {
		return target{}, false
	}
	return target{host: host, port: port}, true
}

func parsePort(digits string) (_ int, ok bool) {
	port, err := strconv.ParseUint(digits, 10, 16)
	return int(port), err == nil && port > 0
}

var (
	validName = regexp.MustCompile(`^([A-Za-z0-9_-]{1,63}\.)*[A-Za-z0-9_-]{1,63}$`)
	// numericEnd matches the names that a resolver may read as an address, such as "127.1" and "0x7f000001".
	numericEnd = regexp.MustCompile(`(^|\.)([0-9]+|0[xX][0-9A-Fa-f]*)$`)
)

// canonicalHost gives each host one spelling.
func canonicalHost(host string) (_ string, ok bool) {
	if address, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(host, "["), "]")); err == nil {
		return address.Unmap().String(), address.Zone() == ""
	}
	host = strings.TrimSuffix(host, ".")
	return strings.ToLower(host), len(host) <= 253 && validName.MatchString(host) && !numericEnd.MatchString(host)
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

var (
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	// nat64 has an IPv4 address in its last four bytes.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")
	// reserved has what is not public, besides that which netip knows.
	reserved = parsePrefixes(
		"0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15",
		"198.51.100.0/24", "203.0.113.0/24", "240.0.0.0/4",
		"168.63.129.16/32", // Azure's service for its virtual machines
		"2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20",
	)
)

func parsePrefixes(all ...string) (prefixes []netip.Prefix) {
	for _, prefix := range all {
		prefixes = append(prefixes, netip.MustParsePrefix(prefix))
	}
	return prefixes
}

func isPublic(address netip.Addr) bool {
	address = address.Unmap()
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	if address.Is6() && !globalIPv6.Contains(address) {
		return false
	}
	isReserved := slices.ContainsFunc(reserved, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
	return address.IsGlobalUnicast() && !address.IsPrivate() && !isReserved
}

// isOwn reports whether an address may be this machine's. Its firewall would not see a connection to that as a
// stranger's.
func isOwn(address netip.Addr) bool {
	own, err := net.InterfaceAddrs()
	return err != nil || slices.ContainsFunc(own, func(each net.Addr) bool {
		prefix, err := netip.ParsePrefix(each.String())
		return err == nil && prefix.Addr().Unmap() == address.Unmap()
	})
}

func resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

func dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address.String())
}

const (
	connectTimeout = 30 * time.Second
	// nextAddressAfter is how long one address gets, if there is another to try.
	nextAddressAfter = 5 * time.Second
)

// dialChecked resolves a name once, and connects only to an address from that answer which has passed the check.
func (g *Gateway) dialChecked(ctx context.Context, t target, mayBePrivate bool) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	host := t.host
	if host == Localhost {
		host = "127.0.0.1"
	}
	literal, err := netip.ParseAddr(host)
	addresses := []netip.Addr{literal}
	if err != nil {
		addresses, err = g.cfg.Resolve(ctx, t.host)
	}
	if err != nil || len(addresses) == 0 {
		return nil, failf("%s could not be resolved", t.host)
	}
	addresses = slices.DeleteFunc(slices.Clone(addresses), func(address netip.Addr) bool {
		return !mayBePrivate && (!isPublic(address) || isOwn(address))
	})
	if len(addresses) == 0 {
		return nil, refusef("%s has a private address", t.host)
	}

	// A machine with no route for one family may wait a long time to find that out, and most have IPv4.
	slices.SortStableFunc(addresses, func(a, b netip.Addr) int { return a.Unmap().BitLen() - b.Unmap().BitLen() })
	for i, address := range addresses {
		timeout := nextAddressAfter
		if i == len(addresses)-1 {
			timeout = connectTimeout
		}
		attempt, cancel := context.WithTimeout(ctx, timeout)
		conn, err := g.cfg.Dial(attempt, netip.AddrPortFrom(address.Unmap(), uint16(t.port)))
		cancel()
		if err == nil {
			return conn, nil
		}
	}
	return nil, failf("%v could not be reached", t) // The cause would tell of this machine's network.
}
