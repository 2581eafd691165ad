package main

import (
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers"
)

// app holds what one run of the program shares.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	configFlag, storeFlag, providerFlag, templateFlag, environmentFlag, namespaceFlag string

	networkAccessFlag networkAccess

	templateFor string // the environment that --template and --network-access are for, if not the default one

	config    config
	mu        sync.Mutex
	providers map[string]providers.Provider // by environment

	started bool // the arguments were accepted
	closers []func() error
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "sandbind",
		Short: "Run commands in a session's sandbox, and tend the store that binds them",
		Long: `sandbind gives each session one sandbox, and keeps track of it in a store.

Environment:
  SANDBIND_HOME        holds the default store and the local sandboxes
                       (default: sandbind in the user's state directory)
  SANDBIND_CONFIG      as --config
  SANDBIND_STORE       as --store
  SANDBIND_PROVIDER    as --provider
  SANDBIND_UNCONFINED  1 lets the local provider run commands without bubblewrap
  DOCKER_HOST, E2B_API_KEY, DAYTONA_API_KEY and the makers' other variables

Exit codes:
  0  done                 3  a delete is on record, and not yet confirmed
  1  failed               4  the binding changed, and the newer sandbox was kept
  2  bad usage            5  consent was needed and not given
exec has its own: see 'sandbind exec --help'.`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
			a.started = err == nil
			if !a.started || cmd.Name() == "help" {
				return err
			}
			return a.loadConfig()
		},
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVar(&a.configFlag, "config", "", "the config file: see 'sandbind help config'")
	flags.StringVar(&a.storeFlag, "store", "", "the store: a SQLite path, postgres://... or redis://...")
	flags.StringVar(&a.providerFlag, "provider", "", "where to make new sandboxes: local, docker, e2b or daytona")
	flags.StringVar(&a.templateFlag, "template", "", "the Docker image, E2B template or Daytona snapshot for new sandboxes")
	flags.Var(&a.networkAccessFlag, "network-access",
		"what sandboxes may reach: closed (nothing private; the default for new ones), open or blocked")
	flags.Bool("private-ports", true, "has no effect: ports are private")
	_ = flags.MarkHidden("private-ports")
	flags.StringVar(&a.environmentFlag, "environment", "", "the environment's name (default: the provider's)")
	flags.StringVar(&a.namespaceFlag, "namespace", "", "the namespace of a store that has none yet (default \""+defaultNamespace+"\")")
	_ = root.RegisterFlagCompletionFunc("provider", cobra.FixedCompletions(providerKinds, cobra.ShellCompDirectiveNoFileComp))
	_ = root.RegisterFlagCompletionFunc("network-access",
		cobra.FixedCompletions(networkAccesses, cobra.ShellCompDirectiveNoFileComp))
	root.AddCommand(a.execCommand(), a.cpCommand(), a.lsCommand(), a.showCommand(), a.destroyCommand(), a.endCommand(), a.forgetCommand(),
		a.sweepCommand(), a.reconcileCommand(), a.retireCommand(), a.reopenCommand(), a.purgeCommand(), a.doctorCommand(), a.storeCommand(),
		a.checkpointCommand(), a.rewindCommand(), a.forkCommand(), a.moveCommand(), a.suspendCommand(), a.interruptCommand(), a.usageCommand(),
		a.processCommand(), a.previewCommand(), a.mcpCommand(),
		&cobra.Command{Use: "config", Short: "The config file, for an application's store with several environments", Long: configHelp})
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func (a *app) close() error {
	var errs []error
	for _, closer := range slices.Backward(a.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

// noArgs is cobra.NoArgs, which would call a stray word an unknown command.
func noArgs(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return nil
	case cmd.Flags().Lookup("session") != nil:
		return fmt.Errorf("%s takes no argument: name a session with --session %q", cmd.Name(), args[0])
	}
	return fmt.Errorf("%s takes no argument, and got %q", cmd.Name(), args[0])
}

// keyFlags adds --tenant and --session, and has them checked before the command does any I/O.
func keyFlags(cmd *cobra.Command) *binding.Key {
	var key binding.Key
	cmd.Flags().StringVar(&key.Tenant, "tenant", "", "the session's tenant (required)")
	cmd.Flags().StringVar(&key.Session, "session", "", "the session (required)")
	_ = cmd.MarkFlagRequired("tenant")
	_ = cmd.MarkFlagRequired("session")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if err := key.Validate(); err != nil {
			return usageError("%w", err)
		}
		return nil
	}
	return &key
}

func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON, one object a line")
}
