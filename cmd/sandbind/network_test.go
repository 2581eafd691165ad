package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestTheNetworkIsClosedUnlessASwitchOpensIt(t *testing.T) {
	NeedBubblewrap(t)
	NeedGNUTools(t)
	NeedProgram(t, "bash")
	c := newCLI(t)
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	knock := fmt.Sprintf(": </dev/tcp/127.0.0.1/%d && echo reached; true", listener.Addr().(*net.TCPAddr).Port)
	reaches := func(session, flags string) bool {
		return c.out("exec --tenant acme --session "+session+" "+flags+" -- bash -c", knock) != ""
	}
	Equal(t, "reaches the host by default", reaches("a", ""), false)
	Equal(t, "reaches the host with the flag", reaches("b", "--network-access open"), true)
	Equal(t, "still reaches it when nothing is said", reaches("b", ""), true)
	c.fails(0, "exec --tenant acme --session b --network-access closed -- true", "is now closed")
	Equal(t, "reaches it once closed", reaches("b", ""), false)
	c.fails(0, "exec --tenant acme --session b --network-access open -- true", "sandbind move --to local")
	c.out("move --tenant acme --session b --to local --network-access open")
	Equal(t, "reaches it after a move", reaches("b", ""), true)
	c.fails(125, "exec --network-access yes"+inChat+"-- true", "closed, open or blocked")

	t.Setenv("SANDBIND_CONFIG", filepath.Join(t.TempDir(), "sandbind.toml"))
	configure := func(value string) {
		text := "[environments.local]\nprovider = 'local'\nnetwork_access = " + value
		OK(t, os.WriteFile(os.Getenv("SANDBIND_CONFIG"), []byte(text), 0o600))
	}
	configure("'open'")
	Equal(t, "reaches the host with the setting", reaches("c", ""), true)
	Equal(t, "reaches the host when the flag overrides it", reaches("d", "--network-access blocked"), false)
	configure("true")
	c.fails(2, "ls", "line 3", "closed, open or blocked")
}
