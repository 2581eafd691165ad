package gateway

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/providers"
)

// Rules is what one session may reach.
type Rules struct {
	Allow   []Rule
	Secrets []Secret
}

// Rule allows requests to some hosts.
type Rule struct {
	// Host is a name such as "pypi.org", an address, "*.example.com" for all the names below one, or "*" for the whole
	// public internet. It stands for the ports 80 and 443, unless it ends in another, as in ":8443" or ":*".
	Host string
	// Private lets the host have a private or a loopback address. It takes no wildcard.
	Private bool
	// Methods and Paths, if set, allow only those. A path stands for all that is below it. The gateway then has to read
	// the host's HTTPS.
	Methods, Paths []string
}

// Hosts returns a rule for each host.
func Hosts(hosts ...string) (rules []Rule) {
	for _, host := range hosts {
		rules = append(rules, Rule{Host: host})
	}
	return rules
}

// Secret is a credential that the gateway puts into requests' headers, in place of a placeholder.
type Secret struct {
	// Name is that of the environment variable in which code finds the placeholder.
	Name string
	// Value is called for each request to one of the hosts, so a rotation takes effect on the next.
	Value func(ctx context.Context) (string, error)
	// Hosts, Methods and Paths say which requests get it, as in a [Rule], and allow those. They must be HTTPS, unless a
	// rule names the host as Private. "*" is no host here.
	Hosts, Methods, Paths []string
}

// placeholder depends only on the name, since a service outlives the lease that started it.
func (s Secret) placeholder() string {
	return fmt.Sprintf("sandbind_%.12x", sha256.Sum256([]byte(s.Name)))
}

// policy is some rules that have been checked.
type policy struct {
	// rules has the secrets' too.
	rules   []rule
	secrets []secret
}

type secret struct {
	Secret
	rules []rule
}

type rule struct {
	Rule
	// name has a host. If isWildcard is set, it is what the host must end in.
	name       string
	isWildcard bool
	// ports is nil for any.
	ports []int
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func compile(all Rules) (*policy, error) {
	p := &policy{}
	for _, given := range all.Allow {
		r, err := compileRule(given)
		if err != nil {
			return nil, err
		}
		if address, err := netip.ParseAddr(r.name); err == nil && !r.Private && !isPublic(address) {
			return nil, invalid("the rule %.100q names a private address, so it needs Private", r.Host)
		}
		p.rules = append(p.rules, r)
	}
	for _, given := range all.Secrets {
		s, err := compileSecret(given)
		if err != nil {
			return nil, err
		}
		// A session's own takes the place of one for every session.
		p.secrets = slices.DeleteFunc(p.secrets, func(other secret) bool { return other.Name == s.Name })
		p.secrets = append(p.secrets, s)
	}
	for _, s := range p.secrets {
		p.rules = append(p.rules, s.rules...)
	}
	return p, nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", providers.ErrInvalid, fmt.Sprintf(format, args...))
}

func compileSecret(given Secret) (secret, error) {
	if !variableName.MatchString(given.Name) {
		return secret{}, invalid("a secret's Name must be that of an environment variable") // It may be the value.
	}
	if given.Value == nil || len(given.Hosts) == 0 {
		return secret{}, invalid("the secret %s needs a Value and Hosts", given.Name)
	}
	s := secret{Secret: given}
	for _, host := range given.Hosts {
		r, err := compileRule(Rule{Host: host, Methods: given.Methods, Paths: given.Paths})
		if err != nil {
			return secret{}, err
		}
		if r.isWildcard && strings.Count(r.name, ".") < 2 {
			return secret{}, invalid("the secret %s would go to any host that %q matches", given.Name, host)
		}
		s.rules = append(s.rules, r)
	}
	return s, nil
}

func compileRule(given Rule) (rule, error) {
	r := rule{Rule: given, ports: []int{80, 443}}
	host, port, err := net.SplitHostPort(given.Host)
	switch number, isNumber := parsePort(port); {
	case strings.ContainsAny(given.Host, "/@"):
		return rule{}, invalid(
			"a rule's Host is a name such as \"pypi.org\", and not a URL or a range",
		) // It may hold a password.
	case err != nil:
		host = given.Host
	case port == "*":
		r.ports = nil
	case isNumber:
		r.ports = []int{number}
	default:
		return rule{}, invalid("the rule %.100q has no valid port", given.Host)
	}

	below, isWildcard := strings.CutPrefix(host, "*.")
	name, isValid := canonicalHost(below)
	switch {
	case host == "*":
		r.isWildcard = true
	case !isValid || isWildcard && isAddress(name):
		return rule{}, invalid(
			"the rule %.100q is no host's name in ASCII, with at most a \"*.\" before it",
			given.Host,
		)
	case isWildcard:
		r.isWildcard = true
		r.name = "." + name
	default:
		r.name = name
	}
	return r, r.check()
}

func (r rule) check() error {
	isMethod := func(method string) bool { return variableName.MatchString(method) }
	switch {
	case slices.Contains(ownNames, r.name):
		return invalid("in a sandbox %s is the sandbox itself: name this machine as %s", r.name, Localhost)
	case r.Private && r.isWildcard:
		return invalid("the rule %.100q is Private, so it must name one host", r.Host)
	case slices.ContainsFunc(r.Methods, func(method string) bool { return !isMethod(method) }):
		return invalid("the rule %.100q has a method that is not one word", r.Host)
	case slices.ContainsFunc(r.Paths, func(p string) bool { return !isPlainPath(p) || strings.ContainsAny(p, "*?") }):
		return invalid("the rule %.100q has a path that is not plain: write \"/v1\" for all that is below it", r.Host)
	}
	return nil
}

func (r rule) String() string {
	described := r.Host
	if r.isWildcard && r.name == "" {
		described = "the public internet"
	}
	if r.isLimited() {
		described += " (only " + strings.Join(slices.Concat(r.Methods, r.Paths), " ") + ")"
	}
	return described
}

func (r rule) isLimited() bool { return len(r.Methods)+len(r.Paths) > 0 }

func (r rule) matches(t target) bool {
	isHost := t.host == r.name || r.isWildcard && strings.HasSuffix(t.host, r.name)
	if r.isWildcard && r.name != "" && isAddress(t.host) {
		return false
	}
	return isHost && (r.ports == nil || slices.Contains(r.ports, t.port))
}

// permits reports whether a request to one of the rule's hosts is within its methods and paths.
func (r rule) permits(request *http.Request) bool {
	isMethod := func(method string) bool { return strings.ToUpper(method) == request.Method }
	if len(r.Methods) > 0 && !slices.ContainsFunc(r.Methods, isMethod) {
		return false
	}
	// A server may not take an escaped slash for one, so the start of the path must match as it was sent.
	isAbove := func(allowed string) bool {
		escaped := (&url.URL{Path: strings.TrimSuffix(allowed, "/") + "/"}).EscapedPath()
		return strings.HasPrefix(request.URL.EscapedPath()+"/", escaped)
	}
	return len(r.Paths) == 0 || isPlainPath(request.URL.Path) && slices.ContainsFunc(r.Paths, isAbove)
}

// isPlainPath reports whether every server takes an unescaped path for what it seems to be.
func isPlainPath(p string) bool {
	isClean := p == "/" || strings.HasPrefix(p, "/") && path.Clean(p) == strings.TrimSuffix(p, "/")
	return isClean && !strings.Contains(p, "/..") && !strings.ContainsAny(p, "\\%\x00\t\r\n")
}

// rulesFor returns the rules that name a target.
func (p *policy) rulesFor(t target) []rule {
	return slices.DeleteFunc(slices.Clone(p.rules), func(r rule) bool { return !r.matches(t) })
}

// secretsFor returns the secrets that some request to a target may get.
func (p *policy) secretsFor(t target) []secret {
	return slices.DeleteFunc(slices.Clone(p.secrets), func(s secret) bool {
		return !slices.ContainsFunc(s.rules, func(r rule) bool { return r.matches(t) })
	})
}

// isPrivate reports whether a rule names a target as private.
func (p *policy) isPrivate(t target) bool {
	return slices.ContainsFunc(p.rules, func(r rule) bool { return r.Private && r.matches(t) })
}
