package storekit

import (
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
)

// RequireAbsent is Delete with a zero revision, which changes nothing and so needs only a read.
func RequireAbsent(ctx context.Context, s binding.Store, key binding.Key) error {
	_, err := s.Get(ctx, key)
	if _, unreadable := binding.Unreadable(err); err == nil || unreadable {
		return binding.ErrConflict
	}
	if errors.Is(err, binding.ErrNotFound) {
		return nil
	}
	return err
}

// RequireSetting is SwapSetting from a value to itself, which likewise needs only a read.
func RequireSetting(ctx context.Context, s binding.Store, name, want string) error {
	value, err := s.Setting(ctx, name)
	if err == nil && value != want {
		return binding.ErrConflict
	}
	return err
}
