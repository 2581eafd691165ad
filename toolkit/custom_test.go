package toolkit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/toolkit"
)

type runFunc = func(context.Context, *lifecycle.Lease, toolkit.Call) (toolkit.Result, error)

func customTool(name string, run runFunc) toolkit.CustomTool {
	return toolkit.CustomTool{Tool: toolkit.Tool{Name: name, Description: "The host's own."}, Run: run}
}

// withCustomTools runs a test on fake time, with a sandbox that runs nothing.
func withCustomTools(t *testing.T, test func(h *host, use func(...toolkit.CustomTool))) {
	synctest.Test(t, func(t *testing.T) {
		environment := lifecycle.Environment{Name: "here", Provider: fake.New(fake.Config{}).Provider("account")}
		cfg := lifecycle.Config{Namespace: "test", Environments: []lifecycle.Environment{environment}}
		h := &host{TB: t, Manager: Must(lifecycle.New(t.Context(), memstore.New(), cfg))(t)}
		defer func() { OK(t, h.Close(t.Context())) }()
		h.nextTurn(func() {})
		test(h, func(tools ...toolkit.CustomTool) { h.kit = Must(toolkit.New(toolkit.Config{Custom: tools}))(t) })
	})
}

func TestACustomToolsResultIsHeldToTheContract(t *testing.T) {
	withCustomTools(t, func(h *host, use func(...toolkit.CustomTool)) {
		errDown := errors.New("the index is down")
		use(customTool("ask", func(_ context.Context, l *lifecycle.Lease, call toolkit.Call) (toolkit.Result, error) {
			switch call.ID {
			case "down":
				return toolkit.Result{}, errDown
			case "bug":
				panic("a bug")
			case "long":
				return toolkit.Result{Text: strings.Repeat("\x00", 1<<20)}, nil
			case "images":
				return toolkit.Result{Images: []toolkit.Image{{Data: pngOf(h, 4000, 2)}, {Data: []byte("no")}}}, nil
			}
			return toolkit.Result{Text: l.Key().Session + string(call.Arguments)}, nil
		}))
		tools := h.kit.Tools()
		Equal(h, "the last tool", fmt.Sprint(tools[len(tools)-1].Name, tools[len(tools)-1].Schema["type"]), "askobject")
		Equal(h, "its answer", h.call("ask", args{"q": 1}).Text, `chat{"q":1}`)
		Equal(h, "with no arguments", h.call("ask", nil).Text, "chat{}")
		notAnObject := toolkit.Call{Name: "ask", Arguments: []byte("[1]")}
		h.refused(Must(h.kit.Call(h.Context(), h.lease, notAnObject))(h), "not a JSON object")
		Is(h, Err(h.kit.Call(h.Context(), h.lease, request("down", "ask", nil))), errDown)
		Mentions(h, Err(h.kit.Call(h.Context(), h.lease, request("bug", "ask", nil))), "panic: a bug")

		long := h.callAs("long", "ask", nil).Text
		Equal(h, "whether it is cut, and has no NUL", len(long) < 64<<10 && !strings.Contains(long, "\x00"), true)
		images := h.callAs("images", "ask", nil)
		Equal(h, "the images", len(images.Images), 1)
		Contains(h, images.Text, "scaled down from 4000×2", "An image is not shown")
	})
}

func TestABadCustomToolIsRefused(t *testing.T) {
	run := func(context.Context, *lifecycle.Lease, toolkit.Call) (toolkit.Result, error) {
		return toolkit.Result{}, nil
	}
	notAnObject := customTool("ask", run)
	notAnObject.Schema = map[string]any{"type": "string"}
	for why, tools := range map[string][]toolkit.CustomTool{
		"1 to 64":          {customTool("my tool", run)},
		`"python": anothe`: {customTool("python", run)},
		`"ask": another`:   {customTool("ask", run), customTool("ask", run)},
		"no Run":           {customTool("ask", nil)},
		`"object"`:         {notAnObject},
	} {
		Mentions(t, Err(toolkit.New(toolkit.Config{Custom: tools})), why)
	}
}

func TestALeasesCallsRunInTheOrderThatTheyCame(t *testing.T) {
	withCustomTools(t, func(h *host, use func(...toolkit.CustomTool)) {
		ran := make(chan string, 10)
		nap := func(_ context.Context, _ *lifecycle.Lease, call toolkit.Call) (toolkit.Result, error) {
			time.Sleep(Must(time.ParseDuration(call.ID))(h))
			ran <- call.ID
			return toolkit.Result{}, nil
		}
		delegate := func(ctx context.Context, l *lifecycle.Lease, call toolkit.Call) (toolkit.Result, error) {
			return h.kit.Call(ctx, l, request(call.ID, "nap", nil))
		}
		use(customTool("nap", nap), customTool("delegate", delegate))

		var calls sync.WaitGroup
		begin := func(call func()) {
			calls.Go(call)
			synctest.Wait()
		}
		impatient, cancel := context.WithTimeout(h.Context(), time.Second)
		defer cancel()
		otherLease := Must(h.Acquire(h.Context(), chat))(h)
		defer otherLease.Release()
		begin(func() { h.callAs("5s", "nap", nil) })
		begin(func() {
			Is(h, Err(h.kit.Call(impatient, h.lease, request("1ms", "nap", nil))), context.DeadlineExceeded)
		})
		begin(func() { h.callAs("3s", "delegate", nil) })
		begin(func() { h.callAs("2s", "nap", nil) })
		begin(func() { Must(h.kit.Call(h.Context(), otherLease, request("4s", "nap", nil)))(h) })
		calls.Wait()
		close(ran)
		var order []string
		for id := range ran {
			order = append(order, id)
		}
		Equal(h, "the order in which they ended", strings.Join(order, " "), "4s 5s 3s 2s")
	})
}

func TestACustomToolThatUsesTheSandbox(t *testing.T) {
	t.Parallel()
	var h *host
	rewrite := customTool(
		"rewrite",
		func(ctx context.Context, l *lifecycle.Lease, call toolkit.Call) (toolkit.Result, error) {
			Must(h.kit.Call(ctx, l, request("", "shell", args{"command": "echo new >f"})))(t)
			if call.ID == "fails" {
				return toolkit.Result{}, io.ErrClosedPipe
			}
			return toolkit.Result{}, nil
		},
	)
	h = newHost(t, testproviders.New(t, "local"), toolkit.Config{Custom: []toolkit.CustomTool{rewrite}})
	h.put("f", "old")
	h.callAs("0", "shell", args{"command": "cat f"})
	OK(t, toolkit.Notify(h.Context(), h.lease, "There is an upload."))
	Equal(t, "its result", h.callAs("0", "rewrite", nil).Text, "[Notice: There is an upload.]\n[No output.]")
	Equal(t, "its ID, used again", h.callAs("0", "shell", args{"command": "cat f"}).Text, "new\n[Exit code 0.]")

	OK(t, toolkit.Notify(h.Context(), h.lease, "There is another."))
	Is(t, Err(h.kit.Call(h.Context(), h.lease, request("fails", "rewrite", nil))), io.ErrClosedPipe)
	h.toldOnce("There is another.")
}
