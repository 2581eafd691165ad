package wire

import "time"

// The operations by which a host becomes a sandbox's proxy.
var (
	// OpenGateway starts the proxy's port, if need be, and has a server take its connections before any earlier one.
	OpenGateway = Op[Gateway, GatewayState]{Name: "open gateway"}
	// AcceptConn takes [Gateway.Server], and waits for a connection. If the result is true, the connection's own bytes
	// follow in both directions. It fails with [NoOffer] if the guest does not know the server.
	AcceptConn = Op[string, bool]{Name: "accept"}
)

// AcceptWait is the longest that [AcceptConn] waits.
const AcceptWait = 25 * time.Second

// Gateway is one lease's way out.
type Gateway struct {
	Server string `json:"server"`
	// Authority is a certificate in PEM, for the sandbox to trust. Two with one AuthorityID are as good as each other.
	Authority   string `json:"authority"`
	AuthorityID string `json:"authority_id"`
}

// GatewayState tells commands how to use the proxy.
type GatewayState struct {
	Port int `json:"port"`
	// Bundle is a file with the system's authorities and the gateway's, or "" if none could be written.
	Bundle string `json:"bundle,omitempty"`
	// HasNetwork means that the sandbox has an address other than its loopback's.
	HasNetwork bool `json:"has_network,omitempty"`
}
