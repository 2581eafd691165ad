package sandbind

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/hostfs"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/usage"
	"github.com/sandbind/sandbind/workspace"
)

// openDir fills in the config's store, and its ledger and storage unless it has those.
func (c *Client) openDir(ctx context.Context) error {
	dir, err := filepath.Abs(c.cfg.Dir)
	if err != nil {
		return err
	}
	file := filepath.Join(dir, settings.StoreFile)
	store, err := sqlitestore.Open(ctx, file, nil)
	if err != nil {
		return err
	}
	c.cfg.Store = store
	c.closers = append(c.closers, store.Close)
	if c.cfg.Backups.Storage == nil {
		c.cfg.Backups.Storage = workspace.Folder(filepath.Join(dir, settings.BackupsFolder))
	}
	if c.cfg.Ledger != nil {
		return nil
	}

	source := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(file), "/"),
		RawQuery: "mode=rw&_pragma=busy_timeout(10000)&_pragma=secure_delete(1)",
	}
	db, err := sql.Open("sqlite", source.String())
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(1)
	c.cfg.Ledger = usage.New(db)
	c.closers = append(c.closers, db.Close)
	return nil
}

// storesFolder has an empty object in the storage for each store that has used it.
const storesFolder = "stores/"

// checkStorage refuses another storage than the store's own, such as a volume that is not mounted, or a folder that
// each replica has to itself. Every session would seem to have no backup there.
func (c *Client) checkStorage(ctx context.Context) error {
	store, storage := c.cfg.Store, c.cfg.Backups.Storage
	deployment, err := settings.ReadDeployment(ctx, store)
	if err != nil {
		return err
	}
	marked, err := store.Setting(ctx, settings.StorageName)
	if err != nil {
		return err
	}
	stores, err := storage.List(ctx, storesFolder)
	if err != nil {
		return fmt.Errorf("listing the backups: %w", err)
	}
	// A replica that starts at the same moment may be writing this store's own mark.
	stores = slices.DeleteFunc(stores, func(name string) bool { return hostfs.IsTemporary(path.Base(name)) })
	name := storesFolder + deployment.StoreID
	switch {
	case slices.Contains(stores, name):
	case marked != "":
		return fmt.Errorf("the backups are not those that this store has used: mount or name the right ones, "+
			"or if they are gone for good, make an empty file %q in the new ones", name)
	default:
		if len(stores) > 0 {
			c.cfg.Logger.Warn("sandbind: another store has used these backups. " +
				"If that one is still in use, sessions with the same key will get each other's files")
		}
		if err := storage.Put(ctx, name, strings.NewReader("")); err != nil {
			return fmt.Errorf("writing to the backups: %w", err)
		}
	}
	_, err = settings.SetIfAbsent(ctx, store, settings.StorageName, name)
	return err
}

// pruneDaily has one of the replicas prune each day.
func (c *Client) pruneDaily(ctx context.Context) {
	for pause := time.Minute; wait.Sleep(ctx, pause) == nil; pause = time.Hour {
		if !c.claimPrune(ctx) {
			continue
		}
		if _, err := c.cfg.Backups.PruneAll(ctx, c.manager); err != nil && ctx.Err() == nil {
			c.cfg.Logger.Warn("sandbind: some backups were not pruned", "error", redact.Text(err.Error()))
		}
	}
}

// claimPrune reports whether today's prune falls to this client.
func (c *Client) claimPrune(ctx context.Context) bool {
	const day = 24 * 60 * 60
	today := time.Now().Unix() / day
	last, err := c.cfg.Store.Setting(ctx, settings.PrunedName)
	if lastDay, _ := strconv.ParseInt(last, 10, 64); err != nil || lastDay == today {
		return false
	}
	return c.cfg.Store.SwapSetting(ctx, settings.PrunedName, last, strconv.FormatInt(today, 10)) == nil
}
