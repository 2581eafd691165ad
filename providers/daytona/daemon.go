package daytona

import (
	"fmt"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// daemonPorts serve the daemon's toolbox, SSH, terminal and recordings, which are not for a preview's visitors.
var daemonPorts = []int{2280, 22220, 22222, 33333}

// checkDaemonVersion refuses a daemon that splits a command into words, and gives it to no shell. A version that is
// missing, or is a development build's 0.0.0, passes.
func checkDaemonVersion(version string) error {
	var major, minor int
	_, _ = fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d", &major, &minor) // unreadable is 0.0
	if major == 0 && minor > 0 && minor < 156 {
		return providerkit.Refuse(providers.ErrInvalid,
			"the sandbox's daemon is %.40q, and commands need 0.156 or later: upgrade the server's runners", version)
	}
	return nil
}
