package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testservers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/workspace"
)

const users = 3

// line is what one call appends, to a file or to a variable.
type line struct {
	text string
	// least and most bound how often it may be there.
	least, most int
}

// state is what a session must hold. It knows nothing of checkpoints.
type state struct{ file, variable []line }

func (s state) clone() state { return state{slices.Clone(s.file), slices.Clone(s.variable)} }

// settle checks what was seen against some lines, and returns it as certain.
func settle(want []line, seen []string) (settled []line, _ error) {
	rest := seen
	for _, l := range want {
		n := 0
		for n < len(rest) && rest[n] == l.text {
			n++
		}
		if n < l.least || n > l.most {
			return want, fmt.Errorf("%s is there %d times, and not %d to %d, in %v", l.text, n, l.least, l.most, seen)
		}
		settled = append(settled, line{l.text, n, n})
		rest = rest[n:]
	}
	if len(rest) > 0 {
		return want, fmt.Errorf("%v should not be in %v", rest, seen)
	}
	return settled, nil
}

type soak struct {
	*testing.T
	engine   *testdocker.Engine
	observer *sandbind.Client
	replicas [3]*replica

	mu     sync.Mutex
	counts map[string]int
}

func (s *soak) count(what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[what]++
}

// ask tries one replica after another, as a host would, for as long as the error says to.
func (s *soak) ask(r request) (answer reply, tries int) {
	for began := time.Now(); time.Since(began) < 5*time.Minute; time.Sleep(300 * time.Millisecond) {
		tries++
		if answer = s.replicas[rand.IntN(len(s.replicas))].ask(r); !answer.Retry {
			break
		}
		s.count("retries")
	}
	if answer.Error != "" && !answer.Stopped {
		s.Errorf("%s %s of %v: %s", r.Op, r.Message, r.Key, answer.Error)
	}
	return answer, tries
}

// user has one conversation at a time.
type user struct {
	*soak
	name   string
	random *rand.Rand
	key    atomic.Pointer[sandbind.Key]
	// removals counts the starts and the ends of removals of its containers, so it is odd during one.
	removals atomic.Int64

	state    state
	messages []string
	before   map[string]state
}

func call(tool, parameter, value string) toolkit.Call {
	arguments, _ := json.Marshal(map[string]string{parameter: value})
	return toolkit.Call{ID: "call_0", Name: tool, Arguments: arguments} // The model gives every call one ID.
}

const look = `import os
print('seen', *(open('log').read().split() if os.path.exists('log') else ()), '/', *globals().get('log', ()))`

var seenPattern = regexp.MustCompile(`(?m)^seen(.*)/(.*)$`)

// turn appends the message's ID to a file twice, by identical calls, and to a variable once.
func (u *user) turn(message string) {
	u.remember(message)
	write := call(toolkit.Shell, "command", "echo "+message+" >>log")
	assign := call(toolkit.Python, "code", fmt.Sprintf("log = globals().get('log', []) + [%q]; 'ran'", message))
	calls := []toolkit.Call{write, assign, write, call(toolkit.Python, "code", look)}
	removals := u.removals.Load()
	answer, tries := u.ask(request{Op: "turn", Key: *u.key.Load(), Message: message, Calls: calls})
	wasRemoved := removals%2 == 1 || u.removals.Load() != removals

	file, variable := line{message, 0, 2}, line{message, 0, 1}
	if wasRemoved { // A new sandbox does not know which calls a saved part of the turn had made.
		file.most *= tries
		variable.most *= tries
	}
	if answer.Error == "" {
		for _, result := range []toolkit.Result{answer.Results[0], answer.Results[2]} {
			file.least += strings.Count(result.Text, "[Exit code 0.]")
		}
		if !wasRemoved { // Otherwise Python may have been killed before it could save.
			variable.least = strings.Count(answer.Results[1].Text, "'ran'")
		}
	}
	u.state.file = append(u.state.file, file)
	u.state.variable = append(u.state.variable, variable)
	switch {
	case answer.Error != "":
		u.count("stopped turns")
	case wasRemoved:
		u.count("saved turns with a removal")
	default:
		u.count("saved turns")
		u.check(answer.Results[3].Text)
	}
}

func (u *user) check(printed string) {
	seen := seenPattern.FindStringSubmatch(printed)
	if seen == nil {
		u.Errorf("%v: the cell gave %q", *u.key.Load(), printed)
		return
	}
	var fileErr, variableErr error
	u.state.file, fileErr = settle(u.state.file, strings.Fields(seen[1]))
	u.state.variable, variableErr = settle(u.state.variable, strings.Fields(seen[2]))
	if fileErr != nil || variableErr != nil {
		u.Errorf("%v: the file: %v; the variable: %v\n%s", *u.key.Load(), fileErr, variableErr, printed)
	}
}

func (u *user) remember(message string) {
	u.messages = append(u.messages, message)
	u.before[message] = u.state.clone()
}

func (u *user) step(n int) {
	key, message := *u.key.Load(), fmt.Sprint(u.name, n)
	roll := u.random.IntN(20)
	if len(u.messages) < 3 || roll >= 5 {
		u.turn(message)
		return
	}
	earlier := u.messages[len(u.messages)-1-u.random.IntN(3)]
	if _, err := u.observer.Backups().Find(u.Context(), key, earlier); errors.Is(err, workspace.ErrNoBackup) {
		u.Errorf("%v: %v", key, err)
	}
	switch roll {
	case 0, 1:
		u.remember(message)
		u.ask(request{Op: "turn", Key: key, Message: message})
		u.count("messages with no code")
	case 2, 3:
		u.ask(request{Op: "rewind", Key: key, Message: earlier})
		u.state = u.before[earlier].clone()
		u.count("rewinds")
	default:
		to := sandbind.Key{Tenant: key.Tenant, Session: message}
		if s := u.replicas[0].ask(request{Op: "fork", Key: key, Message: earlier, To: to}); s.Error == "" {
			u.key.Store(&to)
			u.state = u.before[earlier].clone()
			u.messages = nil
			u.count("forks")
		}
	}
}

// remove removes the user's container, and perhaps its files too.
func (u *user) remove(withVolumes bool) {
	u.removals.Add(1)
	defer u.removals.Add(1)
	current, _ := Must(u.observer.Manager().Status(u.Context(), *u.key.Load()))(u).Current()
	if current.State != binding.Ready && current.State != binding.Suspended {
		return
	}
	// Either fails if something else has got there first.
	_, _ = u.engine.ContainerRemove(u.Context(), current.ID, client.ContainerRemoveOptions{Force: true})
	if withVolumes {
		_, _ = u.engine.VolumeRemove(u.Context(), current.ID, client.VolumeRemoveOptions{Force: true})
	}
}

func (s *soak) upset(n int, u *user) {
	switch n % 7 {
	case 0, 4:
		u.remove(false)
		s.count("removed containers")
	case 1, 5:
		u.remove(true)
		s.count("removed volumes")
	case 2, 6:
		s.ask(request{Op: "stop", Key: *u.key.Load()})
		s.count("Stops")
	default:
		r := s.replicas[n%len(s.replicas)]
		r.kill()
		r.start(s.T)
		s.count("kills")
	}
}

func TestSoak(t *testing.T) {
	s := &soak{T: t, engine: testdocker.Need(t), counts: map[string]int{}}
	d := deployment{testservers.PostgresURL(t), t.TempDir(), "soak-" + random.Hex(4)}
	sandboxes := func() (ids []string) {
		for info, err := range s.engine.Provider().List(context.Background(), map[string]string{"sandbind-namespace": d.namespace}) {
			OK(t, err)
			s.engine.RemoveAtEnd(info.ID)
			ids = append(ids, info.ID)
		}
		return ids
	}
	defer sandboxes()
	s.observer = Must(d.open(t.Context()))(t)
	defer s.observer.Close(context.Background())
	for i := range s.replicas {
		s.replicas[i] = &replica{deployment: d}
		s.replicas[i].start(t)
		defer s.replicas[i].kill()
	}

	end := time.Now().Add(time.Duration(Scale(1, 30)) * time.Minute)
	goesOn := func() bool { return time.Now().Before(end) && !t.Failed() }
	var all []*user
	var talking sync.WaitGroup
	for i := range uint64(users) {
		u := &user{
			soak:   s,
			name:   string(rune('a' + i)),
			random: rand.New(rand.NewPCG(i, 0)),
			before: map[string]state{},
		}
		u.key.Store(&sandbind.Key{Tenant: "acme", Session: u.name})
		all = append(all, u)
		talking.Go(func() {
			for n := 0; goesOn(); n++ {
				u.step(n)
			}
		})
	}
	// A kill holds up the turns that it cuts for half a minute, so the upsets are some seconds apart.
	for n := 0; goesOn(); n++ {
		time.Sleep(time.Duration(Scale(4, 12))*time.Second + rand.N(time.Second))
		s.upset(n, all[rand.IntN(users)])
	}
	talking.Wait()

	for _, u := range all {
		u.remove(true)
		u.turn(u.name + "-last")
	}
	t.Log(s.counts)
	Equal(t, "whether there were turns", s.counts["saved turns"] > 2*users, true)
	Equal(t, "whether the sandboxes are listed", len(sandboxes()) >= users, true)
	OK(t, s.observer.DeleteTenant(t.Context(), "acme"))
	Equal(t, "stored bytes", Must(s.observer.Backups().StoredBytes(t.Context(), "acme"))(t), 0)
	Eventually(t, "the last sandbox's delete", func() bool { return len(sandboxes()) == 0 })
}
