package toolkit_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/guest/wire"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/toolkit"
)

// otherGuest answers each hello with the protocol that it is given.
const otherGuest = `import os, socket, struct, sys
os.makedirs('/var/tmp/sandbind', exist_ok=True)
server = socket.socket(socket.AF_UNIX)
server.bind('/var/tmp/sandbind/socket')
server.listen()
hello = b'{"protocol": %s}' % sys.argv[1].encode()
while True:
    peer = server.accept()[0]
    peer.recv(1 << 20)
    peer.sendall(b'q' + struct.pack('>I', len(hello)) + hello)
`

// firstSupervisor does as release 0.2's did: it holds a lock until it is told to stop.
const firstSupervisor = `mkdir -p /var/tmp/sandbind-processes/web && cd /var/tmp/sandbind-processes/web
mkfifo control
exec 3>lock 4<>control
flock 3
touch /var/tmp/ready
read -r order <&4
[ -e stop ] && echo "$order" >/var/tmp/obeyed`

// leave starts a script that outlasts its command, and returns once a file exists.
func (h *host) leave(script, file string) {
	const start = `setsid setsid sh -c "$0" </dev/null >/dev/null 2>&1; until [ -e "$1" ]; do sleep 0.05; done`
	Must(h.lease.Run(h.Context(), "sh", "-c", start, script, file))(h)
}

func (h *host) startOtherGuest(protocol int) {
	h.put("other.py", otherGuest)
	h.leave(fmt.Sprint("exec python3 other.py ", protocol), "/var/tmp/sandbind/socket")
}

func (h *host) otherGuestRuns() bool {
	return Must(h.lease.Run(h.Context(), "sh", "-c", "pgrep -f 'other.p[y]'; true"))(h).Stdout != ""
}

func TestAnOlderGuestIsReplaced(t *testing.T) {
	on(t, []string{"e2b"}, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		h.startOtherGuest(wire.Protocol - 1)
		Contains(h, h.shell("echo hello").Text, "was replaced", "hello")
		Equal(h, "whether the older one runs", h.otherGuestRuns(), false)
	})
}

func TestANewerGuestIsLeftAlone(t *testing.T) {
	on(t, []string{"e2b"}, toolkit.Config{}, func(h *host) {
		h.startOtherGuest(wire.Protocol + 1)
		err := Err(h.kit.Call(h.Context(), h.lease, request("", "list_files", nil)))
		Is(h, err, errors.ErrUnsupported)
		Mentions(h, err, "a later version")
		Equal(h, "whether the newer one runs", h.otherGuestRuns(), true)
	})
}

func TestProcessesOfTheFirstFormatAreEnded(t *testing.T) {
	on(t, []string{"e2b"}, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		h.leave(firstSupervisor, "/var/tmp/ready")
		Contains(
			h,
			h.shell("cat /var/tmp/obeyed; ls -d /var/tmp/sandbind*").Text,
			"was replaced",
			"stop 0\n/var/tmp/sandbind\n[Exit",
		)
	})
}
