package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// topView is a running sandbox as --json prints it. The sandbox itself gives the figures.
type topView struct {
	Tenant      string   `json:"tenant"`
	Session     string   `json:"session"`
	Environment string   `json:"environment"`
	ID          string   `json:"id"`
	TurnRunning bool     `json:"turn_running"`
	CPU         float64  `json:"cpu_cores"`
	Memory      int64    `json:"memory_bytes"`
	Disk        int64    `json:"disk_bytes"`
	DiskPartial bool     `json:"disk_partial,omitempty"`
	Running     []string `json:"running"`
	Error       string   `json:"error,omitempty"`

	hasStopped bool
}

func (a *app) topCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show the running sandboxes by tenant, with their CPU, memory, disk and commands",
		Long: `Show the running sandboxes by tenant, with their CPU, memory, disk and commands.
It wakes none, and does not put off their sleep. CPU is in percent of one core, and disk is the
workspace's size. Each sandbox gives its own figures, so hostile code can falsify them.`,
		Example: "  sandbind top --data data\n  sandbind top --data data --tenant acme --watch",
		Args:    noArgs,
	}
	tenant := cmd.Flags().String("tenant", "", "only this tenant's")
	asJSON := jsonFlag(cmd)
	repeat := watchFlags(cmd, 3*time.Second)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		if err := rejectEmpty(cmd, "tenant"); err != nil {
			return err
		}
		m, err := a.openManager(ctx, accessRead)
		if err != nil {
			return ignoreNoStore(err)
		}
		return repeat.run(ctx, a, func() error {
			views, err := a.measureAll(ctx, m, *tenant)
			if err != nil {
				return err
			}
			if repeat.isOn && !*asJSON && isTerminal(a.stdout) {
				const clearScreen = "\x1b[H\x1b[2J"
				fmt.Fprint(a.stdout, clearScreen)
			}
			return a.printTop(views, *asJSON)
		})
	}
	return cmd
}

// measureAll returns the running sandboxes by tenant, and within a tenant the busiest first.
func (a *app) measureAll(ctx context.Context, m *lifecycle.Manager, tenant string) (views []*topView, _ error) {
	defer a.progress("asking the sandboxes")()
	var measures errgroup.Group
	measures.SetLimit(32)
	var listErr error
	for status, err := range m.List(ctx, binding.Query{Tenant: tenant}) {
		if err != nil && !isUnreadable(err) {
			listErr = err
			break
		}
		current, ok := status.Current()
		isWanted := a.environmentFlag == "" || a.environmentFlag == current.Environment
		if !ok || current.State != binding.Ready || !isWanted {
			continue
		}
		view := &topView{
			Tenant:      status.Key.Tenant,
			Session:     status.Key.Session,
			Environment: current.Environment,
			ID:          current.ID,
			TurnRunning: status.TurnRunning,
			Running:     []string{},
		}
		views = append(views, view)
		measures.Go(func() error {
			err := a.measure(ctx, current, view)
			view.hasStopped = errors.Is(err, providers.ErrNotRunning)
			view.Error = errorText(err)
			return nil
		})
	}
	_ = measures.Wait() // Each failure is in its view.
	views = slices.DeleteFunc(views, func(v *topView) bool { return v.hasStopped })
	slices.SortFunc(views, func(x, y *topView) int {
		return cmp.Or(cmp.Compare(x.Tenant, y.Tenant), cmp.Compare(y.CPU, x.CPU), cmp.Compare(x.Session, y.Session))
	})
	return views, cmp.Or(listErr, ctx.Err())
}

// measure takes no lease, since that would count as a use of the sandbox.
func (a *app) measure(ctx context.Context, current lifecycle.SandboxStatus, view *topView) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	env, err := a.environment(ctx, current.Environment, accessManage)
	if err != nil {
		return err
	}
	peeker, ok := env.Provider.(providers.Peeker)
	if !ok {
		return errors.ErrUnsupported
	}
	sandbox, err := peeker.Peek(ctx, current.ID)
	if err != nil {
		return err
	}
	request := wire.Measure{SeesOthers: current.Kind == "local"}
	used, err := guest.Do(ctx, sandbox, wire.MeasureUsage, request, guest.Options{Wait: 5 * time.Second})
	if err != nil {
		return err
	}
	view.CPU = used.CPU
	view.Memory = used.Memory
	view.Disk = used.Disk
	view.DiskPartial = used.DiskIsPartial
	for _, command := range used.Running[:min(len(used.Running), wire.MaxRunning)] {
		view.Running = append(view.Running, shorten(command, 200))
	}
	return nil
}

func (a *app) printTop(views []*topView, asJSON bool) error {
	t := a.newTable(asJSON, "TENANT", "SESSION", "CPU", "MEMORY", "DISK", "TURN", "RUNNING")
	var total topView
	var count int
	for i, v := range views {
		t.row(v, v.cells()...)
		count++
		total.CPU += v.CPU
		total.Memory += v.Memory
		total.Disk += v.Disk
		if i+1 < len(views) && views[i+1].Tenant == v.Tenant {
			continue
		}
		if count > 1 && !asJSON {
			total.Tenant = v.Tenant
			total.Session = fmt.Sprintf("(all %d)", count)
			t.row(nil, total.cells()...)
		}
		total, count = topView{}, 0
	}
	return t.flush()
}

func (v topView) cells() []any {
	var turn string
	if v.TurnRunning {
		turn = "yes"
	}
	if v.Error != "" {
		return []any{v.Tenant, v.Session, "", "", "", turn, "no answer: " + shorten(v.Error, 200)}
	}
	disk := units.BytesSize(float64(v.Disk))
	if v.DiskPartial {
		disk = "over " + disk
	}
	cpu := fmt.Sprintf("%.0f%%", v.CPU*100)
	running := shorten(strings.Join(v.Running, "; "), 80)
	return []any{v.Tenant, v.Session, cpu, units.BytesSize(float64(v.Memory)), disk, turn, running}
}
