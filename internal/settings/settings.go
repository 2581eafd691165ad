// Package settings names the store-wide settings that more than one package reads.
// The names and values are part of the stored format.
package settings

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sandbind/sandbind/binding"
)

const (
	// DeploymentName holds a Deployment as JSON. The first manager writes it, and it never changes.
	DeploymentName = "deployment"
	// CopyName is present while the store is the destination of a copy that has not been verified.
	CopyName = "copy-in-progress"
	// DiscardHookName is present once any manager of the store has had a Discard hook. It tells those without
	// one to leave word of a destroy, even of a session that has no record left.
	DiscardHookName = "discard-hook"
	// SecretName holds 32 random bytes in hex, from which keys that all replicas must agree on are derived.
	SecretName = "secret"
	// EraseHookName is as DiscardHookName, for an Erase hook.
	EraseHookName = "erase-hook"
	// StorageName names the object that marks the backups' storage as this store's, once a client has made it.
	StorageName = "storage"
	// PrunedName holds the day, counted from 1970, on which a client last began to prune.
	PrunedName = "pruned"
)

// InventoryName holds what an environment's new sandboxes have, as JSON.
func InventoryName(environment string) string { return "inventory/" + environment }

// RetiredName is present while an environment is retired.
func RetiredName(environment string) string { return "retired/" + environment }

// Deployment says whose store this is.
type Deployment struct {
	Namespace string `json:"namespace"`
	StoreID   string `json:"store_id"`
}

// ReadDeployment returns the store's deployment, which is zero if no manager has used the store.
func ReadDeployment(ctx context.Context, store binding.Store) (Deployment, error) {
	value, err := store.Setting(ctx, DeploymentName)
	if err != nil {
		return Deployment{}, err
	}
	return ParseDeployment(value)
}

// ParseDeployment parses the value of the setting DeploymentName.
func ParseDeployment(value string) (d Deployment, err error) {
	if value != "" && (json.Unmarshal([]byte(value), &d) != nil || d.Namespace == "" || d.StoreID == "") {
		return Deployment{}, fmt.Errorf("the store's setting %q is damaged", DeploymentName)
	}
	return d, nil
}

// Set makes a setting hold value, whatever it holds now.
func Set(ctx context.Context, store binding.Store, name, value string) error {
	for {
		current, err := store.Setting(ctx, name)
		if err != nil || current == value {
			return err
		}
		if err := store.SwapSetting(ctx, name, current, value); !errors.Is(err, binding.ErrConflict) {
			return err
		}
	}
}

// SetIfAbsent gives a setting a value unless it has one, and returns the value that it then holds.
func SetIfAbsent(ctx context.Context, store binding.Store, name, value string) (string, error) {
	for {
		current, err := store.Setting(ctx, name)
		if err != nil || current != "" {
			return current, err
		}
		if err := store.SwapSetting(ctx, name, "", value); !errors.Is(err, binding.ErrConflict) {
			return value, err
		}
	}
}
