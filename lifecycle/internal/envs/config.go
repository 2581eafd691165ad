package envs

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Config is lifecycle.Environment.
type Config struct {
	Name                   string
	Provider               providers.Provider
	Spec                   providers.Spec
	Policy                 rules.Policy
	Version                string
	Generation, MaxRunning int
	PartialSpec            bool
	Pool                   rules.Pool
}

const (
	maxName = 128
	// reservedPrefix starts the names of the library's own labels and annotations.
	reservedPrefix = "sandbind-"
)

// Validate names the field that makes the environment unworkable, if one does.
func (c Config) Validate() error {
	if err := CheckName(c.Name); err != nil {
		return fmt.Errorf("Name: %w", err) //nolint:staticcheck // a field's name
	}
	if c.Provider == nil {
		return errors.New("Provider is nil") //nolint:staticcheck // a field's name
	}
	if err := CheckSpec(c.Spec); err != nil {
		return fmt.Errorf("Spec: %w", err) //nolint:staticcheck // a field's name
	}
	if c.Generation < 0 {
		return errors.New("Generation is negative") //nolint:staticcheck // a field's name
	}
	return cmp.Or(CheckCap(c.MaxRunning), c.Policy.Validate(), c.Pool.Validate())
}

// maxCap bounds the reads that finding a cap full takes.
const maxCap = 100_000

// NoCap is lifecycle.NoCap.
const NoCap = math.MaxInt

// CheckCap refuses a MaxRunning that cannot be kept.
func CheckCap(limit int) error {
	if limit < 0 || limit > maxCap && limit != NoCap {
		return fmt.Errorf("MaxRunning is %d: it must be from 1 to %d, or zero for no cap", limit, maxCap)
	}
	return nil
}

// CheckName refuses a name that no environment can have.
func CheckName(name string) error {
	if len(name) > maxName || binding.ValidateSetting(name, "") != nil {
		return fmt.Errorf("%.128q is not 1 to %d bytes of printable text", name, maxName)
	}
	return nil
}

// CheckSpec refuses a spec from the host that a manager cannot work with.
func CheckSpec(spec providers.Spec) error {
	for _, names := range []map[string]string{spec.Labels, spec.Annotations} {
		for name := range names {
			if strings.HasPrefix(name, reservedPrefix) {
				return fmt.Errorf("the label or annotation %q is reserved", name)
			}
		}
	}
	if len(spec.Template) > binding.MaxText {
		return fmt.Errorf("the Template is over %d bytes long", binding.MaxText)
	}
	// Keep-alives go out with the renewals of a hold, which a shorter timer could slip between.
	if spec.IdleTimeout > 0 && spec.IdleTimeout < time.Minute {
		return errors.New("IdleTimeout is under a minute")
	}
	return spec.Validate()
}

// CloneSpec returns a copy whose maps are never nil.
func CloneSpec(spec providers.Spec) providers.Spec {
	for _, field := range []*map[string]string{&spec.Env, &spec.Labels, &spec.Annotations} {
		clone := make(map[string]string, len(*field))
		maps.Copy(clone, *field)
		*field = clone
	}
	spec.Network.Allow = slices.Clone(spec.Network.Allow)
	return spec
}
