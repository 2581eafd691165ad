package mcp

import (
	"context"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbind/sandbind/providers"
)

const (
	progressEvery = 200 * time.Millisecond
	// quietTicks pass before a notification with no output, which keeps a client's timeout from running out.
	quietTicks     = 25
	longestMessage = 4 << 10
)

// progress sends the latest of a call's output to a client that has asked for it. A slow client delays no call.
type progress struct {
	stop   func()
	mu     sync.Mutex
	unsent *providers.OutputBuffer
}

func startProgress(ctx context.Context, request *sdk.CallToolRequest) *progress {
	ctx, cancel := context.WithCancel(ctx)
	var sending sync.WaitGroup
	p := &progress{unsent: newMessage(), stop: func() {
		cancel()
		sending.Wait()
	}}
	token := request.Params.GetProgressToken()
	if token == nil {
		return p
	}
	sending.Go(func() {
		ticker := time.NewTicker(progressEvery)
		defer ticker.Stop()
		for tick := 1; ; tick++ {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			if message := p.take(); message != "" || tick%quietTicks == 0 {
				// the result fails too
				_ = request.Session.NotifyProgress(
					ctx,
					&sdk.ProgressNotificationParams{ProgressToken: token, Progress: float64(tick), Message: message},
				)
			}
		}
	})
	return p
}

func (p *progress) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.unsent.Write(data)
}

func (p *progress) take() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	whole, tail, _ := p.unsent.Parts()
	p.unsent = newMessage()
	return strings.ToValidUTF8(whole+tail, "")
}

// newMessage returns a buffer that keeps only the end of what it is given.
func newMessage() *providers.OutputBuffer { return providers.NewOutputBuffer(0, longestMessage) }
