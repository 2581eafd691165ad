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
	"unicode/utf8"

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
	Template   *string `toml:"template"` // if it is nil, no template counts as outdated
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
	// Docker and Kubernetes
	CPUs   float64  `toml:"cpus"`
	Memory byteSize `toml:"memory"`
	Disk   byteSize `toml:"disk"`

	dockerConfig
	kubernetesConfig

	// isRecorded means that it is from the store, and not from the file.
	isRecorded bool
	// recordedImage is then the application's.
	recordedImage string
}

const maxConfigSize = 1 << 20

// loadConfig reads the file that was named, or the one in SANDBIND_HOME if there is one.
func (a *app) loadConfig() error {
	name := expandHome(cmp.Or(a.configFlag, os.Getenv("SANDBIND_CONFIG")))
	named := name != ""
	if !named {
		dir, _ := home() // a command that needs a home reports the error
		if dir == "" {
			return nil
		}
		name = filepath.Join(dir, "config.toml")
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
	variablePattern = regexp.MustCompile(`^[A-Z_][A-Z0-9_]*$`)
	quotedText      = regexp.MustCompile(`"[^"]{8,}"`)
)

// isVariableName reports whether a setting is empty, or could name an environment variable.
func isVariableName(setting string) bool {
	return setting == "" || variablePattern.MatchString(setting)
}

// parseConfig reads a config file, and resolves its paths against dir. Its errors quote no value, in case a key was
// pasted into the file.
func parseConfig(r io.Reader, dir string) (config, error) {
	c, err := decodeConfig(r)
	if err != nil {
		return config{}, err
	}
	if err := c.validate(); err != nil {
		return config{}, err
	}
	c.Store = resolveLocation(dir, c.Store)
	c.Ledger = resolveLocation(dir, c.Ledger)
	if c.Backups != nil {
		c.Backups.Dir = resolvePath(dir, strings.TrimSpace(c.Backups.Dir))
	}
	for name, env := range c.Environments {
		env.Provider = strings.ToLower(strings.TrimSpace(env.Provider))
		env.Dir = resolvePath(dir, env.Dir)
		env.Kubeconfig = resolvePath(dir, env.Kubeconfig)
		if err := env.validate(); err != nil {
			return config{}, fmt.Errorf("environment %q: %w", name, err)
		}
		c.Environments[name] = env
	}
	return c, nil
}

// decodeConfig reads TOML in UTF-8, or in the encoding that a byte order mark names.
func decodeConfig(r io.Reader) (config, error) {
	decoded := transform.NewReader(io.LimitReader(r, maxConfigSize+1), unicode.BOMOverride(transform.Nop))
	data, err := io.ReadAll(decoded)
	if err != nil {
		return config{}, err
	}
	if len(data) > maxConfigSize {
		return config{}, errors.New("it is over 1 MiB long")
	}
	text := string(data)
	var c config
	meta, err := toml.Decode(text, &c)
	if syntax, ok := errors.AsType[toml.ParseError](err); ok {
		return config{}, syntaxError(syntax, text)
	}
	if err != nil {
		return config{}, err
	}
	if len(meta.Keys()) == 0 {
		return config{}, errors.New("it is empty, so the default store would be used in silence")
	}
	if unknown := meta.Undecoded(); len(unknown) > 0 {
		return config{}, fmt.Errorf("there is no setting %s: see 'sandbind help config'", unknown[0])
	}
	return c, nil
}

// syntaxError describes a fault in the file's text without quoting any value. It names the characters that an editor
// does not show.
func syntaxError(syntax toml.ParseError, text string) error {
	number := syntax.Position.Line
	var line string
	if lines := strings.Split(text, "\n"); 0 < number && number <= len(lines) {
		line = strings.TrimSuffix(lines[number-1], "\r")
	}
	switch {
	case !utf8.ValidString(line):
		return fmt.Errorf("line %d is in another encoding: save the file as UTF-8", number)
	case strings.Contains(line, "\u00a0"):
		return fmt.Errorf("line %d has a no-break space (U+00A0): replace it with an ordinary space", number)
	case strings.Contains(line, "\r"):
		return fmt.Errorf("line %d has a carriage return with no line feed: end lines with LF or CRLF", number)
	}
	message := quotedText.ReplaceAllString(syntax.Message, "other text")
	return fmt.Errorf("line %d: %s (text goes in straight quotes, and a Windows path in single ones)", number, message)
}

// validate checks all but the environments.
func (c config) validate() error {
	switch {
	case c.Store != "" && c.StoreEnv != "":
		return errors.New("both store and store_env are set")
	case c.Ledger != "" && c.LedgerEnv != "":
		return errors.New("both ledger and ledger_env are set")
	case !isVariableName(c.StoreEnv) || !isVariableName(c.LedgerEnv):
		return errors.New("store_env must be the name of a variable, in capitals, and so must ledger_env")
	case c.DefaultEnvironment != "" && c.Environments[c.DefaultEnvironment].Provider == "":
		return errors.New("default_environment is not among the environments")
	case c.Backups != nil:
		return c.Backups.validate()
	}
	return nil
}

func (e environmentConfig) validate() error {
	switch {
	case !slices.Contains(providerKinds, e.Provider):
		return fmt.Errorf("provider must be one of %s", strings.Join(providerKinds, ", "))
	case e.Generation < 0:
		return errors.New("generation is negative")
	case !isVariableName(e.KeyEnv):
		return errors.New("key_env must be the name of a variable, in capitals, and not the key itself")
	case e.PrivatePorts && e.PublicPorts:
		return errors.New("both private_ports and public_ports are set")
	case e.hasOtherProvidersSetting():
		return fmt.Errorf("it has a setting that %s does not take: see 'sandbind help config'", e.Provider)
	}
	return nil
}

func (e environmentConfig) hasOtherProvidersSetting() bool {
	hasSettingOf := map[string]bool{
		"e2b":     cmp.Or(e.Domain, e.SandboxURL, e.GatewayURL, e.TeamID) != "" || e.PrivatePorts || e.PublicPorts,
		"daytona": e.Target != "",
		"local":   e.Dir != "",
		"docker":  !reflect.ValueOf(e.dockerConfig).IsZero(),

		"kubernetes": !reflect.ValueOf(e.kubernetesConfig).IsZero(),
	}
	for provider, hasSetting := range hasSettingOf {
		if hasSetting && provider != e.Provider {
			return true
		}
	}
	hasLimit := e.CPUs != 0 || e.Memory != 0 || e.Disk != 0
	hasHostedSetting := e.KeyEnv != "" || e.APIURL != ""
	switch e.Provider {
	case "e2b", "daytona":
		return hasLimit
	case "docker", "kubernetes":
		return hasHostedSetting
	}
	return hasLimit || hasHostedSetting
}

// resolveLocation is resolvePath for a database's location, which may be a URL.
func resolveLocation(dir, location string) string {
	location = strings.TrimSpace(location)
	if !storeurl.IsPath(location) {
		return location
	}
	return resolvePath(dir, location)
}

// secret returns the value of a variable that the config names, or "" if it names none. A variable that is not set is
// an error, since a fallback might be another account's.
func secret(variable string) (string, error) {
	value := os.Getenv(variable)
	if variable != "" && value == "" {
		return "", fmt.Errorf("the variable %s is not set", variable)
	}
	return value, nil
}
