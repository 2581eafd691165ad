//go:build linux

package calls

import (
	"slices"
	"sync"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/table"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	maxYielded  = 256
	maxNewsFile = 4 << 20
)

// News keeps what the model has heard, and what it has yet to. It is safe for concurrent use.
type News struct {
	*notices
	file string

	mu   sync.Mutex
	kept keptNews
}

type keptNews struct {
	Heard string `json:"heard,omitempty"`
	// Yielded has the commands whose end the model has yet to hear of.
	Yielded []wire.Yielded `json:"yielded,omitempty"`
}

func openNews(workspace, file string) *News {
	n := &News{notices: &notices{workspace: workspace}, file: file}
	if disk.ReadJSON(file, maxNewsFile, &n.kept) != nil {
		n.kept = keptNews{}
	}
	return n
}

// SetHeard is for a journal of another format.
func (n *News) SetHeard(heard string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.kept.Heard = heard
	disk.Keep(n.file, n.kept)
}

func (n *News) noteServices(services []wire.Status) {
	if slices.ContainsFunc(services, func(s wire.Status) bool { return s.StartedNow }) {
		const text = "The servers had been ended, as by a sleep or a new sandbox, and have been started again."
		_ = n.Notify(wire.Notice{ID: "services", Text: text}) // With no room, the services still run.
	}
}

func (n *News) yielded(name string) (_ wire.Yielded, ok bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, y := range n.kept.Yielded {
		if y.Name == name {
			return y, true
		}
	}
	return wire.Yielded{}, false
}

func (n *News) gather(processes *table.Table, services []wire.Status) wire.News {
	n.mu.Lock()
	defer n.mu.Unlock()
	news := wire.News{
		Heard:       n.kept.Heard,
		Notices:     n.due(),
		HasServices: len(services) > 0,
	}
	for _, s := range services {
		if s.Problem != "" {
			news.BrokenServices = append(news.BrokenServices, s.Problem)
		}
	}
	for _, y := range n.kept.Yielded {
		command, err := processes.Find(wire.Ref{Name: y.Name})
		if err == nil && command.Status().State == wire.Lost && len(news.Lost) < wire.MaxNotices {
			news.Lost = append(news.Lost, command.Status())
		}
	}
	return news
}

func (n *News) take(receipt wire.Receipt) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.kept.Heard = receipt.Heard
	n.drop(receipt.NoticeIDs)
	n.kept.Yielded = slices.DeleteFunc(n.kept.Yielded, func(y wire.Yielded) bool {
		isRenewed := slices.ContainsFunc(receipt.Yielded, func(later wire.Yielded) bool { return later.Name == y.Name })
		return isRenewed || slices.Contains(receipt.Ended, y.Name)
	})
	n.kept.Yielded = append(n.kept.Yielded, receipt.Yielded...)
	n.kept.Yielded = n.kept.Yielded[max(0, len(n.kept.Yielded)-maxYielded):]
	disk.Keep(n.file, n.kept)
}
