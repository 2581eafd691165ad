package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
)

// config describes a host application's store and environments. It names the variables that hold secrets,
// and holds none itself.
type config struct {
	Store              string                       `toml:"store"`
	StoreEnv           string                       `toml:"store_env"`
	Ledger             string                       `toml:"ledger"`
	LedgerEnv          string                       `toml:"ledger_env"`
	DefaultEnvironment string                       `toml:"default_environment"`
	Environments       map[string]environmentConfig `toml:"environments"`
	Backups            *backupsConfig               `toml:"backups"`
}

type environmentConfig struct {
	Provider   string  `toml:"provider"`
	Template   *string `toml:"template"` // nil if it is not stated, when nothing shows as outdated
	Generation int     `toml:"generation"`
	KeyEnv     string  `toml:"key_env"`
	APIURL     string  `toml:"api_url"`

	NetworkAccess networkAccess `toml:"network_access"`
	// E2B
	Domain       string `toml:"domain"`
	SandboxURL   string `toml:"sandbox_url"`
	GatewayURL   string `toml:"gateway_url"`
	TeamID       string `toml:"team_id"`
	PrivatePorts bool   `toml:"private_ports"` // the default
	PublicPorts  bool   `toml:"public_ports"`
	// Daytona
	Target string `toml:"target"`
	// local
	Dir string `toml:"dir"`
	dockerConfig
}

const maxConfigSize = 1 << 20

// loadConfig reads the file that was named, or the one in SANDBIND_HOME if there is one.
func (a *app) loadConfig() error {
	name := expandHome(cmp.Or(a.configFlag, os.Getenv("SANDBIND_CONFIG")))
	named := name != ""
	if !named {
		dir, _ := home() // with no home, whatever needs one says so
		name = filepath.Join(dir, "config.toml")
		if dir == "" {
			return nil
		}
	}
	file, err := os.Open(name)
	if !named && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return usageError("%w", err)
	}
	defer file.Close()
	a.config, err = parseConfig(file, filepath.Dir(name))
	if err != nil {
		return usageError("%s: %w", name, err)
	}
	return nil
}

var (
	variablePattern = regexp.MustCompile(`^([A-Z_][A-Z0-9_]*)?$`)
	quotedText      = regexp.MustCompile(`"[^"]{8,}"`)
)

// parseConfig quotes no value in its errors, in case a key was pasted into the file.
func parseConfig(r io.Reader, dir string) (c config, err error) {
	data, err := io.ReadAll(transform.NewReader(io.LimitReader(r, maxConfigSize+1), unicode.BOMOverride(transform.Nop)))
	if err != nil || len(data) > maxConfigSize {
		return c, cmp.Or(err, errors.New("it is over 1 MiB long"))
	}
	meta, err := toml.Decode(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0=\u00a0", " = ", "\u00a0=", " =", "=\u00a0", "= ").Replace(string(data)), &c)
	if syntax, ok := errors.AsType[toml.ParseError](err); ok {
		return c, fmt.Errorf("line %d: %s (text goes in straight quotes, and a Windows path in single ones)",
			syntax.Position.Line, quotedText.ReplaceAllString(syntax.Message, "other text"))
	}
	switch unknown := meta.Undecoded(); {
	case err != nil:
		return c, err
	case len(meta.Keys()) == 0:
		return c, errors.New("it is empty, so the default store would be used in silence")
	case len(unknown) > 0:
		return c, fmt.Errorf("there is no setting %s: see 'sandbind help config'", unknown[0])
	case c.Store != "" && c.StoreEnv != "":
		return c, errors.New("both store and store_env are set")
	case c.Ledger != "" && c.LedgerEnv != "":
		return c, errors.New("both ledger and ledger_env are set")
	case !variablePattern.MatchString(c.StoreEnv) || !variablePattern.MatchString(c.LedgerEnv):
		return c, errors.New("store_env must be the name of a variable, in capitals, and so must ledger_env")
	case c.DefaultEnvironment != "" && c.Environments[c.DefaultEnvironment].Provider == "":
		return c, errors.New("default_environment is not among the environments")
	}
	for _, location := range []*string{&c.Store, &c.Ledger} {
		*location = strings.TrimSpace(*location)
		if storeurl.IsPath(*location) {
			*location = beside(dir, *location)
		}
	}
	if c.Backups != nil {
		if err := c.Backups.validate(); err != nil {
			return c, err
		}
		c.Backups.Dir = beside(dir, strings.TrimSpace(c.Backups.Dir))
	}
	for name, env := range c.Environments {
		env.Provider, env.Dir = strings.ToLower(strings.TrimSpace(env.Provider)), beside(dir, env.Dir)
		if err := env.validate(); err != nil {
			return c, fmt.Errorf("environment %q: %w", name, err)
		}
		c.Environments[name] = env
	}
	return c, nil
}

func (e environmentConfig) validate() error {
	switch {
	case !slices.Contains(providerKinds, e.Provider):
		return fmt.Errorf("provider must be one of %s", strings.Join(providerKinds, ", "))
	case e.Generation < 0:
		return errors.New("generation is negative")
	case !variablePattern.MatchString(e.KeyEnv):
		return errors.New("key_env must be the name of a variable, in capitals, and not the key itself")
	case e.PrivatePorts && e.PublicPorts:
		return errors.New("both private_ports and public_ports are set")
	case e.Provider != "e2b" && (e.Domain+e.SandboxURL+e.GatewayURL+e.TeamID != "" || e.PrivatePorts || e.PublicPorts),
		e.Provider != "daytona" && e.Target != "",
		e.Provider != "local" && e.Dir != "",
		e.Provider != "docker" && !reflect.ValueOf(e.dockerConfig).IsZero(),
		(e.Provider == "local" || e.Provider == "docker") && e.KeyEnv+e.APIURL != "":
		return fmt.Errorf("it has a setting that %s does not take: see 'sandbind help config'", e.Provider)
	}
	return nil
}

// beside resolves a path against the config file's folder, or for ~/ the user's home.
func beside(dir, path string) string {
	if path = expandHome(path); path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// secret returns the variable that the config names. An unset one must not fall back to another account's.
func secret(variable string) (string, error) {
	value := os.Getenv(variable)
	if variable != "" && value == "" {
		return "", fmt.Errorf("the variable %s is not set", variable)
	}
	return value, nil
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

With network_access "closed" a sandbox reaches nothing private: local and docker give it no network, and e2b and
daytona the public internet. "open" sets no limit, so on local and docker its code reaches all that this machine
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
