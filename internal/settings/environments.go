package settings

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/sandbind/sandbind/binding"
)

// The names of what a client keeps in its Dir.
const (
	StoreFile     = "sandbind.db"
	BackupsFolder = "backups"
)

// environmentsName holds Environments as JSON.
const environmentsName = "environments"

// Environments lets the CLI reach a client's sandboxes with no config file. It has no address and no credential, so a
// store that was tampered with cannot have a key sent elsewhere.
type Environments struct {
	Default string                 `json:"default"`
	ByName  map[string]Environment `json:"by_name"`
}

// Environment is where an environment's sandboxes are.
type Environment struct {
	// Provider is the kind.
	Provider string `json:"provider"`
	// Dir is for the local provider, and Namespace for Kubernetes.
	Dir       string `json:"dir,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// Image is what new sandboxes are made from.
	Image string `json:"image,omitempty"`
}

// WriteEnvironments records a client's environments, unless ctx is from [AsTool].
func WriteEnvironments(ctx context.Context, store binding.Store, environments Environments) error {
	if ctx.Value(toolKey{}) != nil {
		return nil
	}
	encoded, _ := json.Marshal(environments) // It has only text.
	return Set(ctx, store, environmentsName, string(encoded))
}

// ReadEnvironments returns the zero value if no client has used the store.
func ReadEnvironments(ctx context.Context, store binding.Store) (environments Environments, _ error) {
	value, err := store.Setting(ctx, environmentsName)
	if err != nil || value == "" {
		return environments, err
	}
	if json.Unmarshal([]byte(value), &environments) != nil {
		return Environments{}, fmt.Errorf("the store's setting %q is damaged", environmentsName)
	}
	return environments, nil
}
