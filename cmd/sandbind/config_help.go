package main

import "github.com/spf13/cobra"

// configHelpTopic is shown by 'sandbind help config', and does nothing itself.
func configHelpTopic() *cobra.Command {
	return &cobra.Command{
		Use:   "config",
		Short: "The config file, for an application's store with several environments",
		Long:  configHelp,
	}
}

const configHelp = `A config file names an application's store and environments, and the variables that hold their keys.
It is read from --config, SANDBIND_CONFIG, or config.toml in SANDBIND_HOME. Paths are relative to it.

  store = "app.db"              # or: store_env = "DATABASE_URL"
  default_environment = "eu"    # for exec and cp; --environment overrides it
  ledger = "billing.db"         # for usage, if it is not in the store's database; or ledger_env

  [environments.eu]             # the name that the application gives it
  provider = "daytona"
  key_env = "DAYTONA_KEY_EU"    # default: the maker's own variable
  template = "python"           # lets ls show what is outdated
  generation = 2                # likewise, and is stamped on the sandboxes that this program makes
  network_access = "open"       # as --network-access

With network_access "closed" a sandbox reaches nothing private: local, docker and kubernetes give it no network,
and e2b and daytona the public internet. "open" sets no limit, so its code reaches all that its machine
does. "blocked" is no network anywhere. If it is not set it is "closed", except that on an application's store
existing sandboxes stay as they are.

Other settings: api_url; for e2b public_ports = true, domain, sandbox_url, gateway_url and team_id;
for daytona target; for local dir. For docker, where template is the image:

  host = "tcp://10.0.0.5:2376"  # default: DOCKER_HOST, or this machine's engine
  cpus = 2                      # default 1; for this, memory and processes, -1 is no limit
  memory = "2g"                 # default "1g"
  processes = 1024              # default 512
  mounts = { "/data" = "/srv/datasets" }  # read-only: a path inside, and its full path on the engine's host

and disk, allow_swap, runtime, user, network (one of your own to join) and shared_network.
For kubernetes, where template is the image too, and cpus, memory and disk are as for docker:

  kubeconfig = "cluster.yaml"   # default: as for kubectl; context selects one in it
  namespace = "sandboxes"       # the default
  node_selector = { pool = "sandboxes" }
  tolerations = [{ key = "sandboxes", operator = "Exists" }]

and storage_class, runtime_class, pull_secrets and skip_network_check.

For checkpoint, rewind and fork, as in the application's workspace.Backups:

  [backups]
  dir = "backups"               # a folder on this machine
  age_key_env = "BACKUP_KEY"    # holds age keys; the first encrypts
  keep = 3                      # of those with no label; default: all
  keep_labelled = 100           # default: all
  max_age_days = 30             # default: for ever
  exclude = ["node_modules"]

and include, root, erase_on_end and incremental (default true). On its own store this program then also saves a
sandbox before it stops it, and restores a session's files into a new one. On an application's it leaves that to it.`
