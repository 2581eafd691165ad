package main

import (
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/providers"
)

// app holds what one run of the program shares.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	dataFlag          string
	configFlag        string
	storeFlag         string
	providerFlag      string
	templateFlag      string
	environmentFlag   string
	namespaceFlag     string
	networkAccessFlag networkAccess
	// targetEnvironment is the one that --template and --network-access are for, if that is not the default one.
	targetEnvironment string

	config config
	// isDataFolder means that the store is in an application's Dir.
	isDataFolder bool
	// recorded is what the store tells of its application, once that has been opened.
	recorded settings.Environments
	line     progressLine

	mu        sync.Mutex
	providers map[string]providers.Provider // by environment

	// allowed and allowedPrivate are the hosts of --allow and --allow-private.
	allowed, allowedPrivate []string

	// argsAccepted means that the command line was valid, so that a later error is not one of usage.
	argsAccepted bool
	closers      []func() error
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "sandbind",
		Short: "Run commands in a session's sandbox, and tend the store that binds them",
		Long: `sandbind gives each session one sandbox, and keeps track of it in a store.
To look at an application's sessions, pass --data with the Dir that it gives to sandbind.Open.

Environment:
  SANDBIND_HOME        holds the default store and the local sandboxes
                       (default: sandbind in the user's state directory)
  SANDBIND_DATA        as --data
  SANDBIND_CONFIG      as --config
  SANDBIND_STORE       as --store
  SANDBIND_PROVIDER    as --provider
  SANDBIND_UNCONFINED  1 lets the local provider run commands without bubblewrap
  DOCKER_HOST, KUBECONFIG, E2B_API_KEY, DAYTONA_API_KEY and the makers' other variables

Exit codes:
  0  done                 3  a delete is on record, and not yet confirmed
  1  failed               4  the binding changed, and the newer sandbox was kept
  2  bad usage            5  consent was needed and not given
exec has its own: see 'sandbind exec --help'.`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
				return err
			}
			a.argsAccepted = true
			if cmd.Name() == "help" {
				return nil
			}
			if err := a.loadConfig(); err != nil {
				return err
			}
			return a.useDataFolder()
		},
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	a.addGlobalFlags(root)
	root.AddCommand(
		a.execCommand(),
		a.shellCommand(),
		a.topCommand(),
		a.callsCommand(),
		a.cpCommand(),
		a.lsCommand(),
		a.showCommand(),
		a.destroyCommand(),
		a.endCommand(),
		a.forgetCommand(),
		a.sweepCommand(),
		a.reconcileCommand(),
		a.retireCommand(),
		a.reopenCommand(),
		a.purgeCommand(),
		a.doctorCommand(),
		a.storeCommand(),
		a.checkpointCommand(),
		a.rewindCommand(),
		a.forkCommand(),
		a.moveCommand(),
		a.suspendCommand(),
		a.interruptCommand(),
		a.usageCommand(),
		a.processCommand(),
		a.previewCommand(),
		a.mcpCommand(),
		configHelpTopic(),
	)
	return root
}

func (a *app) addGlobalFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&a.dataFlag, "data", "", "an application's sandbind.Config.Dir, with its store and its checkpoints")
	flags.StringVar(&a.configFlag, "config", "", "the config file: see 'sandbind help config'")
	flags.StringVar(&a.storeFlag, "store", "", "the store: a SQLite path, postgres://... or redis://...")
	flags.StringVar(&a.providerFlag, "provider", "",
		"where to make new sandboxes: local, docker, kubernetes, e2b or daytona")
	flags.StringVar(&a.templateFlag, "template", "",
		"the container image, E2B template or Daytona snapshot for new sandboxes")
	flags.Var(&a.networkAccessFlag, "network-access",
		"what sandboxes may reach: closed (nothing private; the default for new ones), open or blocked")
	flags.Bool("private-ports", true, "has no effect: ports are private")
	_ = flags.MarkHidden("private-ports")
	flags.StringVar(&a.environmentFlag, "environment", "", "the environment's name (default: the provider's)")
	flags.StringVar(&a.namespaceFlag, "namespace", "",
		fmt.Sprintf("the namespace of a store that has none yet (default %q)", defaultNamespace))
	root.MarkFlagsMutuallyExclusive("data", "store")
	completeWith(root, "provider", providerKinds)
	completeWith(root, "network-access", networkAccesses)
}

// nextRelease is the one that this source leads to. The changelog's first heading names it too.
const nextRelease = "0.3"

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "v" + nextRelease + ".0-dev"
}

func (a *app) close() error {
	var errs []error
	for _, closer := range slices.Backward(a.closers) {
		errs = append(errs, closer())
	}
	for _, provider := range a.providers {
		if closer, ok := provider.(io.Closer); ok {
			errs = append(errs, closer.Close())
		}
	}
	return errors.Join(errs...)
}
