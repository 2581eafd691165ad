package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/folders"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// ErrNoBackup means that a session has no such backup, or none since it was last destroyed.
var ErrNoBackup = errors.New("no backup")

// Storage is what a repository needs of a workspace.Storage, which documents the contract.
type Storage interface {
	Put(ctx context.Context, name string, r io.Reader) error
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	List(ctx context.Context, prefix string) ([]string, error)
	Delete(ctx context.Context, name string) error
}

// Repository is the backups in one storage. Its methods check its settings, and their errors are ready for users.
// workspace.Backups documents their contracts in full.
type Repository struct {
	Storage   Storage
	Retention Retention
	// Incremental makes each new backup a checkpoint.
	Incremental bool
	// ReplaceUnsaved lets a lost sandbox with no backup be replaced.
	ReplaceUnsaved bool
	// Root is the folder in a sandbox that is saved, and Copier moves its files in and out.
	Root   string
	Copier tree.Copier
}

const (
	// publishDeadline bounds each prune, and whatever makes a checkpoint from packs that another one lists.
	publishDeadline = time.Hour
	// unusedFor is how long a pack must have been marked as unused before it is deleted.
	unusedFor = 2 * publishDeadline
	// cleanupTimeout bounds the deletion of what a failed operation wrote.
	cleanupTimeout = 15 * time.Second
	// maxSkew is how far apart two managers' clocks may be.
	maxSkew = 5 * time.Second
	// parallelCalls is how many calls one operation makes to the storage at once.
	parallelCalls = 8
)

func withPublishDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	cause := fmt.Errorf("it took over %v: %w", publishDeadline, context.DeadlineExceeded)
	return context.WithTimeoutCause(ctx, publishDeadline, cause)
}

func (r Repository) validate() error {
	if r.Storage == nil || r.Retention.hasNegative() {
		return errors.New("workspace: Backups has no Storage, or a negative Keep, KeepLabelled or MaxAge")
	}
	return nil
}

func validateTenant(tenant string) error { return binding.Key{Tenant: tenant, Session: "-"}.Validate() }

// listSession checks the settings and the key, and lists the session.
func (r Repository) listSession(ctx context.Context, key binding.Key) (*session, error) {
	if err := r.validate(); err != nil {
		return nil, err
	}
	if err := key.Validate(); err != nil {
		return nil, err
	}
	return listFolder(ctx, r.Storage, folders.Session(key))
}

// withCopier calls do with a copier that is ready for use, and names the operation in any error.
func (r Repository) withCopier(op string, do func(tree.Copier) error) error {
	c, err := r.Copier.WithDefaults()
	if err == nil {
		err = do(c)
	}
	if err != nil {
		return fmt.Errorf("workspace: %s: %w", op, err)
	}
	return nil
}

// inSession is withCopier for an operation on one session, which it lists first.
func (r Repository) inSession(
	ctx context.Context, op string, key binding.Key, do func(*session, tree.Copier) error,
) error {
	s, err := r.listSession(ctx, key)
	if err != nil {
		return err
	}
	return r.withCopier(op, func(c tree.Copier) error { return do(s, c) })
}

// sessionFunc works on a session that has just been listed. Its context ends publishDeadline after that listing began.
type sessionFunc func(context.Context, *session) error

// withSession lists one session's folder, and calls do.
func (r Repository) withSession(ctx context.Context, folder string, do sessionFunc) error {
	ctx, cancel := withPublishDeadline(ctx)
	defer cancel()
	s, err := listFolder(ctx, r.Storage, folder)
	if err != nil {
		return err
	}
	return do(ctx, s)
}

// eachSession is withSession for each of a tenant's sessions. It goes on after a failure, and returns the first.
// A session is listed anew when its turn comes, since the tenant's listing may be old by then.
func (r Repository) eachSession(ctx context.Context, tenant string, do sessionFunc) error {
	names, firstErr := r.Storage.List(ctx, folders.Tenant(tenant))
	for _, folder := range sessionFolders(names) {
		err := r.withSession(ctx, folder, do)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return firstErr
}

// rootIn returns the folder that is saved in a sandbox.
func (r Repository) rootIn(s providers.Sandbox) tree.Location {
	return tree.Location{Sandbox: s, Root: r.Root}
}

// ignore returns err, or nil if it matches one of the targets.
func ignore(err error, targets ...error) error {
	for _, target := range targets {
		if errors.Is(err, target) {
			return nil
		}
	}
	return err
}
