package lifecycle

import (
	"context"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// ErrOnRecord means that a sandbox is not the caller's to adopt, import or delete as a stray, because a
// record has it already, or the session has a current sandbox of its own.
var ErrOnRecord = rules.ErrOnRecord

// Adopt takes back on record a sandbox that [Manager.Reconcile] found stray or foreign, for the session
// that its labels name, and returns that session. It becomes the current sandbox, or if there is one, it
// is retained for a full idle lifetime. Be sure that no other deployment uses it. One that was made for a
// [Pool] names no session, and is refused.
func (m *Manager) Adopt(ctx context.Context, environment, id string) (key binding.Key, err error) {
	err = m.operate(ctx, "adopt", binding.Key{}, func(ctx context.Context) (err error) {
		key, err = m.ops.Adopt(ctx, environment, id)
		return err
	})
	return key, err
}

// DeleteStray deletes a sandbox that [Manager.Reconcile] found stray or foreign. It reads the session's
// record again first, and refuses with [ErrOnRecord] if that has the sandbox. Its results are otherwise
// those of [Manager.Destroy]. Be sure that no other deployment uses it.
func (m *Manager) DeleteStray(ctx context.Context, environment, id string) error {
	return m.operate(ctx, "delete stray", binding.Key{}, func(ctx context.Context) error {
		return m.ops.DeleteStray(ctx, environment, id)
	})
}

// Import makes a sandbox that the host created without this library the session's current one. From then
// on the environment's policy applies to it. It has no labels, so it is checked by its ID and account,
// and Reconcile cannot find it if the store is lost. The provider's own timers on it stay as they were.
//
// It fails with [ErrOnRecord] if the session has another sandbox, or another session has this one.
func (m *Manager) Import(ctx context.Context, key binding.Key, environment, id string) error {
	return m.operateOn(ctx, "import", key, func(ctx context.Context) error {
		return m.ops.Import(ctx, key, environment, id)
	})
}

// Forget takes one sandbox off the record, or with an empty token removes the whole record, even a
// corrupt one. It never calls the provider, so a sandbox that exists goes on costing money until
// [Manager.Reconcile] finds it. It is the operator's way out when an account is gone for good.
func (m *Manager) Forget(ctx context.Context, key binding.Key, token binding.Token) error {
	if err := key.Validate(); err != nil { // a pool's record can be forgotten too
		return operationError("forget", binding.Key{}, err)
	}
	return m.operate(ctx, "forget", key, func(ctx context.Context) error { return m.ops.Forget(ctx, key, token) })
}
