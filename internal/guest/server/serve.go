//go:build linux

package server

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbind/sandbind/internal/guest/server/broker"
	"github.com/sandbind/sandbind/internal/guest/server/calls"
	"github.com/sandbind/sandbind/internal/guest/server/cells"
	"github.com/sandbind/sandbind/internal/guest/server/copies"
	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/egress"
	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/server/secrets"
	"github.com/sandbind/sandbind/internal/guest/server/table"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	// watchEvery is how often the guest looks at its socket, and gives back memory if it has been idle.
	watchEvery = 2 * time.Second
	// spareThreads are made at the start. A Go program dies if it needs a thread when the sandbox allows no more.
	spareThreads = 6
)

const replacedNotice = "The program that runs the tools was replaced, which ended the running commands."

// guest is the resident program.
type guest struct {
	cfg      wire.Config
	spawner  *proc.Spawner
	secrets  secrets.Known
	table    *table.Table
	cells    *cells.Runner
	calls    *calls.Runner
	broker   *broker.Broker
	copies   *copies.Copies
	proxy    egress.Proxy
	handlers map[string]handler
	// exchanged gets a value when an exchange has ended.
	exchanged chan struct{}
}

func serve(cfg wire.Config) error {
	// Ignoring these would be inherited by the commands.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT)
	protectFromOOM()
	unlock := lockStarts(cfg.Folders)
	replaced, isNeeded := probe(cfg)
	if !isNeeded {
		return nil
	}
	s, err := listen(cfg.Folders)
	if err != nil {
		return err
	}
	makeThreads()
	g := open(cfg, s.folder)
	if replaced {
		g.notify("replaced", replacedNotice)
	}
	linkProgram(s.folder)
	go g.accept(s)
	unlock()
	if nothing, err := os.Open(os.DevNull); err == nil {
		_ = unix.Dup3(int(nothing.Fd()), unix.Stderr, 0) // This tells the relay to go on.
		_ = nothing.Close()
	}
	return g.watch(s)
}

// probe reports whether a guest runs that is older, is for another workspace, or hangs, and whether this one is needed.
func probe(cfg wire.Config) (isThere, isNeeded bool) {
	conn, answer, err := greet(cfg.Folders, hello{Protocol: wire.Protocol}, answerTimeout/2)
	if err != nil {
		return errors.Is(err, errHung), true
	}
	defer conn.Close()
	if answer.serves(cfg) || answer.Protocol > wire.Protocol {
		return true, false
	}
	signalPeer(conn, unix.SIGKILL) // Where that cannot reach it, it ends once it finds its socket taken.
	return true, true
}

func makeThreads() {
	var locked sync.WaitGroup
	release := make(chan struct{})
	locked.Add(spareThreads)
	for range spareThreads {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			<-release
		}()
	}
	locked.Wait()
	close(release)
}

// open ends what earlier guests left running, and reads their state.
func open(cfg wire.Config, socketFolder string) *guest {
	state := cfg.Folders[0]
	g := &guest{cfg: cfg, spawner: proc.NewSpawner(disk.Digest(cfg.Sandbox)), exchanged: make(chan struct{}, 1)}
	awaitSave(cfg.Workspace)
	g.spawner.All().Kill()
	g.table = table.Open(g.spawner, &g.secrets, path.Join(state, "processes"), cfg.Workspace)
	g.cells = cells.Open(g.spawner, &g.secrets, cfg.Folders, cfg.Workspace)
	quoted := "'" + strings.ReplaceAll(socketFolder, "'", `'\''`) + "'"
	g.calls = calls.Open(calls.Parts{
		Workspace: cfg.Workspace,
		Folder:    state,
		Carrier:   fmt.Sprintf("/proc/%d/exe carry %s", os.Getpid(), quoted),
		Table:     g.table,
		Cells:     g.cells,
		Secrets:   &g.secrets,
	})
	g.broker = broker.New()
	g.copies = copies.Open(state)
	g.handlers = g.newHandlers()
	g.endFirstRelease(path.Dir(state))
	return g
}

// awaitSave gives an earlier Python some time to finish saving its variables, for which it locks their folder.
func awaitSave(workspace string) {
	dir, err := os.OpenFile(disk.Travelling(workspace, "."), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return
	}
	defer dir.Close()
	awaitLock(dir, answerTimeout)
}

func (g *guest) notify(id, text string) {
	_ = g.calls.Notify(wire.Notice{ID: id, Text: text}) // It fails only if no call reads the notices.
}

// linkProgram gives this program a name that never changes, by which a backup finds it. It removes the programs of
// other versions, once they are a day old.
func linkProgram(folder string) {
	const prefix = "guest-"
	link := path.Join(folder, "guest")
	_ = os.Remove(link) // On a full disk, there is then no pause.
	_ = os.Symlink(os.Args[0], link)
	for _, name := range disk.Names(folder, 100) {
		info, err := os.Lstat(path.Join(folder, name))
		isOther := strings.HasPrefix(name, prefix) && name != path.Base(os.Args[0])
		if err == nil && isOther && time.Since(info.ModTime()) > 24*time.Hour {
			_ = os.Remove(path.Join(folder, name))
		}
	}
}

func (g *guest) accept(s socket) {
	for {
		conn, err := s.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(100 * time.Millisecond) // It is out of descriptors.
		default:
			go g.serveRelay(conn)
		}
	}
}

// watch makes the socket again if it is removed, and returns if another guest has taken its place.
func (g *guest) watch(s socket) error {
	hasWorked := true
	for {
		select {
		case <-g.exchanged:
			hasWorked = true
		case <-time.After(watchEvery):
			if hasWorked {
				debug.FreeOSMemory()
			}
			hasWorked = false
		}
		if !s.isGone() {
			continue
		}
		if err := g.listenAgain(&s); err != nil {
			g.spawner.Own().Kill()
			return err
		}
	}
}

func (g *guest) noteExchange() {
	select {
	case g.exchanged <- struct{}{}:
	default:
	}
}

func (g *guest) listenAgain(s *socket) error {
	defer lockStarts(g.cfg.Folders)()
	if conn, _, err := greet(g.cfg.Folders, hello{Protocol: wire.Protocol}, answerTimeout); err == nil {
		_ = conn.Close()
		return errors.New("another guest has taken over")
	}
	again, err := listen(g.cfg.Folders)
	if err == nil { // Otherwise the relays that it has still work, and it tries again.
		_ = s.Close()
		*s = again
		linkProgram(s.folder)
		go g.accept(again)
	}
	return nil
}
