package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit/process"
)

func (a *app) processCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "process",
		Short: "Run processes and services that go on after this program has ended",
		Long: `Run processes and services that go on after this program has ended, until the sandbox is suspended.
A service is also started again when it ends, and after a wake, a restore or a move.
Each of these commands wakes the sandbox, and only start makes one.`,
	}
	return group(cmd,
		a.processStartCommand(),
		a.processLsCommand(),
		a.processLogsCommand(),
		a.processStopCommand(),
		a.processRmCommand(),
	)
}

// processView is a process as --json prints it. Fields may be added, and none changed.
type processView struct {
	Name       string        `json:"name"`
	State      process.State `json:"state"`
	ExitCode   *int          `json:"exit_code,omitempty"`
	Command    string        `json:"command"`
	StartedAt  time.Time     `json:"started_at,omitzero"`
	EndedAt    time.Time     `json:"ended_at,omitzero"`
	OutputSize int64         `json:"output_size"`
	Service    bool          `json:"service"`
	Port       int           `json:"port,omitempty"`
	Crashes    int           `json:"crashes,omitempty"`
	LastOutput string        `json:"last_output,omitempty"`
	Problem    string        `json:"problem,omitempty"`
}

func viewProcess(s process.Status) processView {
	view := processView{
		Name:       s.Name,
		State:      s.State,
		Command:    s.Command,
		StartedAt:  s.StartedAt,
		EndedAt:    s.EndedAt,
		OutputSize: s.OutputSize,
		Service:    s.Service,
		Port:       s.Port,
		Crashes:    s.Crashes,
		LastOutput: s.LastOutput,
		Problem:    s.Problem,
	}
	if s.ExitCode >= 0 {
		view.ExitCode = &s.ExitCode
	}
	return view
}

func (v processView) stateText() string {
	switch {
	case v.Problem != "":
		return "unusable: " + v.Problem
	case v.ExitCode != nil && v.State != process.Running:
		return fmt.Sprintf("%s (exit code %d)", v.State, *v.ExitCode)
	}
	return string(v.State)
}

func (v processView) kindText() string {
	switch {
	case v.Port != 0:
		return fmt.Sprint("service on ", v.Port)
	case v.Service:
		return "service"
	default:
		return "process"
	}
}

// nameFlag adds --name, for which the command's one argument may stand.
func nameFlag(cmd *cobra.Command) *string {
	name := cmd.Flags().String("name", "", "the process (required)")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 1 && *name == "":
			*name = args[0]
		case len(args) > 0 || *name == "":
			return fmt.Errorf("%s needs one process: name it with --name", cmd.Name())
		}
		return nil
	}
	return name
}

// withProcesses runs do on a passive lease, which waits for no turn.
func (a *app) withProcesses(ctx context.Context, key binding.Key, c creation, do func(*lifecycle.Lease) error) error {
	lease, err := a.acquire(ctx, key, c, lifecycle.Passive())
	if err != nil {
		return err
	}
	defer lease.Release()
	return do(lease)
}

// startServices starts the services of a sandbox that has just been made or woken, unless they may need variables that
// only the application has.
func (a *app) startServices(ctx context.Context, lease *lifecycle.Lease) error {
	if lease.Origin() == lifecycle.Reused {
		return nil
	}
	store, err := a.openStore(ctx, accessManage)
	if err != nil {
		return err
	}
	objection, err := objectionToCreating(ctx, store)
	if err != nil || objection != "" {
		return err
	}
	_, err = process.StartServices(ctx, lease)
	return err
}

func (a *app) processStartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start --tenant T --session S --name NAME [--service --port N] -- PROGRAM [ARG...]",
		Short: "Start a process, unless one of that name has been started",
		Long: `Start a process, unless one of that name has been started. Keep a server in the foreground.
With --port, wait up to a minute for the service to listen.

Docker, E2B and Daytona stop an unused sandbox by a timer of their own, by default after 30 minutes.
--keep-awake outlasts that only while an application runs, or 'sandbind sweep' is run every few minutes.`,
		Example: "  sandbind process start --provider local --tenant acme --session chat-42 " +
			"--name web --service --port 8000 -- python3 -m http.server 8000",
		Args: cobra.MinimumNArgs(1),
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	key := keyFlags(cmd)
	creation := creationFlags(cmd)
	asJSON := jsonFlag(cmd)
	name := flags.String("name", "", "the process's name (required)")
	keepAwake := flags.Duration("keep-awake", 0, "keep the sandbox running for this long, up to 1h")
	_ = cmd.MarkFlagRequired("name")
	var spec process.Spec
	flags.BoolVar(&spec.Service, "service", false, "start it again whenever it has ended")
	flags.IntVar(&spec.Port, "port", 0, "the port that the service listens on")
	flags.StringVar(&spec.Dir, "dir", "", "the folder to run it in (default: the workspace)")
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		spec.Args = argv
		if spec.Port != 0 && !spec.Service {
			return usageError("--port needs --service")
		}
		ctx := cmd.Context()
		return a.withProcesses(ctx, *key, *creation, func(lease *lifecycle.Lease) error {
			status, err := a.startProcess(ctx, lease, *name, spec, *keepAwake)
			if err != nil {
				return err
			}
			view := viewProcess(status)
			if status.StartedNow {
				return a.report(*asJSON, view, "Started %s.", *name)
			}
			return a.report(*asJSON, view, "%s was started before: %s.", *name, view.stateText())
		})
	}
	return cmd
}

func (a *app) startProcess(
	ctx context.Context, lease *lifecycle.Lease, name string, spec process.Spec, keepAwake time.Duration,
) (process.Status, error) {
	status, err := process.Start(ctx, lease, name, spec)
	if errors.Is(err, process.ErrNameTaken) {
		return status, fmt.Errorf("%w\nFree the name with 'sandbind process stop', and then 'sandbind process rm'", err)
	}
	if err != nil {
		return status, err
	}
	if keepAwake != 0 {
		if err := lease.KeepAwake(ctx, keepAwake); err != nil {
			return status, err
		}
	}
	if err := a.startServices(ctx, lease); err != nil {
		return status, err
	}
	return status, checkStarted(ctx, lease, status)
}

// checkStarted waits for a service's port, and otherwise for a moment, in which a mistyped command fails.
func checkStarted(ctx context.Context, lease *lifecycle.Lease, status process.Status) error {
	if status.Port != 0 {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return process.WaitForPort(ctx, lease, status.Port)
	}
	if !status.StartedNow {
		return nil
	}
	time.Sleep(200 * time.Millisecond)
	out, err := process.Read(ctx, lease, status.Ref, 0)
	if err != nil {
		return err
	}
	if code := out.Status.ExitCode; code > 0 {
		return fmt.Errorf("%s ended at once with the exit code %d, after printing %.500q", status.Name, code, out.Data)
	}
	return nil
}

func (a *app) processLsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls --tenant T --session S",
		Short:   "List a session's processes and services",
		Args:    noArgs,
		Example: "  sandbind process ls --tenant acme --session chat-42",
	}
	key := keyFlags(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.withProcesses(cmd.Context(), *key, existingOnly, func(lease *lifecycle.Lease) error {
			if err := a.startServices(cmd.Context(), lease); err != nil {
				return err
			}
			all, err := process.List(cmd.Context(), lease)
			if err != nil {
				return err
			}
			t := a.newTable(*asJSON, "NAME", "STATE", "KIND", "STARTED", "COMMAND")
			for _, status := range all {
				v := viewProcess(status)
				t.row(v, v.Name, v.stateText(), v.kindText(), relative(v.StartedAt), v.Command)
			}
			return t.flush()
		})
	}
	return cmd
}

func (a *app) processStopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "stop --tenant T --session S --name NAME",
		Short:   "Stop a process and its children; a service is not started again",
		Example: "  sandbind process stop --tenant acme --session chat-42 --name web",
	}
	key := keyFlags(cmd)
	name := nameFlag(cmd)
	asJSON := jsonFlag(cmd)
	grace := cmd.Flags().Duration("grace", 5*time.Second, "how long to wait between SIGTERM and SIGKILL")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.withProcesses(cmd.Context(), *key, existingOnly, func(lease *lifecycle.Lease) error {
			status, stopErr := process.Stop(cmd.Context(), lease, *name, *grace)
			servicesErr := a.startServices(cmd.Context(), lease) // the others, even after a failure
			if err := cmp.Or(stopErr, servicesErr); err != nil {
				return err
			}
			view := viewProcess(status)
			return a.report(*asJSON, view, "%s: %s.", *name, view.stateText())
		})
	}
	return cmd
}

func (a *app) processRmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rm --tenant T --session S --name NAME",
		Short:   "Clear a process that has ended, so that its name is free",
		Example: "  sandbind process rm --tenant acme --session chat-42 --name build",
	}
	key := keyFlags(cmd)
	name := nameFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.withProcesses(cmd.Context(), *key, existingOnly, func(lease *lifecycle.Lease) error {
			removeErr := process.Remove(cmd.Context(), lease, *name)
			servicesErr := a.startServices(cmd.Context(), lease) // the others, even after a failure
			return cmp.Or(removeErr, servicesErr)
		})
	}
	return cmd
}
