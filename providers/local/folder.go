package local

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/hostfs"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

// A sandbox's folder holds these. Commands see only the two folders.
const (
	metadataFile  = "sandbox.json" // also locked, shared, by each running command
	workspaceDir  = "workspace"
	stateDir      = "state"          // made by Connect
	closedFile    = "network-closed" // confined commands get no network
	suspendedFile = "suspended"
	deletingFile  = "deleting"
)

const (
	accountFile = "account"
	// A folder has this prefix while it is being made or removed, and is then no sandbox.
	scratchPrefix = ".scratch-"
	pollInterval  = 25 * time.Millisecond
)

type metadata struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
	NoNetwork   bool              `json:"no_network,omitempty"` // it must never run unconfined
}

func (p *Provider) openDir(dir string) (err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	dir, err = filepath.Abs(dir)
	if err != nil {
		return err
	}
	p.dir, err = filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	if !exists(p.path(accountFile)) {
		if err := p.makeAccount(); err != nil {
			return err
		}
	}
	account, err := os.ReadFile(p.path(accountFile))
	p.account = string(account)
	if err == nil && p.account == "" {
		return fmt.Errorf("%s is empty", p.path(accountFile))
	}
	p.clearScratch()
	return err
}

// makeAccount links the file into place, so that of several processes exactly one names the account.
func (p *Provider) makeAccount() error {
	temp := scratchPrefix + random.Hex(8)
	return p.inDir(func(root *os.Root) error {
		if err := hostfs.WriteAtomic(root, temp, 0o600, hostfs.From(strings.NewReader(random.Hex(16)))); err != nil {
			return err
		}
		defer root.Remove(temp) //nolint:errcheck // clearScratch removes it otherwise
		if err := root.Link(temp, accountFile); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	})
}

// clearScratch removes what a crash left half made or half removed.
func (p *Provider) clearScratch() {
	entries, _ := os.ReadDir(p.dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), scratchPrefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Hour {
			_ = os.RemoveAll(p.path(entry.Name()))
		}
	}
}

// checkDir fails if the folder was unmounted or replaced, since a missing sandbox then proves nothing. The error
// is ErrUnauthorized, because the folder plays the part of this provider's account.
func (p *Provider) checkDir() error {
	if account, err := os.ReadFile(p.path(accountFile)); err != nil || string(account) != p.account {
		return providerkit.Refuse(
			providers.ErrUnauthorized,
			"%s is no longer the folder that was opened: mount it again, or start the program anew",
			p.dir,
		)
	}
	return nil
}

func (p *Provider) inDir(do func(*os.Root) error) error {
	root, err := os.OpenRoot(p.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return do(root)
}

func (p *Provider) makeFolder(id string, meta metadata, closed bool) error {
	data, err := json.Marshal(meta)
	if err != nil {
		return err
	}
	scratch := scratchPrefix + id
	err = p.inDir(func(root *os.Root) error {
		err := root.MkdirAll(filepath.Join(scratch, workspaceDir), 0o700)
		if err == nil && closed {
			err = root.WriteFile(filepath.Join(scratch, closedFile), nil, 0o600)
		}
		if err == nil {
			content := hostfs.From(bytes.NewReader(data))
			err = hostfs.WriteAtomic(root, filepath.Join(scratch, metadataFile), 0o600, content)
		}
		if err == nil {
			return root.Rename(scratch, id)
		}
		return errors.Join(err, root.RemoveAll(scratch))
	})
	if err != nil {
		return providerkit.Refuse(providers.ErrUnavailable, "%s", err.Error())
	}
	return nil
}

// removeFolder takes the files first, so that after a crash the sandbox is still there to delete.
func (p *Provider) removeFolder(id string) error {
	return p.inDir(func(root *os.Root) error {
		for _, dir := range []string{stateDir, workspaceDir} {
			if err := hostfs.RemoveAll(root, filepath.Join(id, dir)); err != nil && exists(p.path(id)) {
				return err
			}
		}
		if err := root.Rename(id, scratchPrefix+id); err != nil && exists(p.path(id)) {
			return err
		}
		return root.RemoveAll(scratchPrefix + id)
	})
}

func (p *Provider) load(ctx context.Context, id string) (meta metadata, state providers.State, err error) {
	state, err = p.state(ctx, id)
	if err != nil {
		return meta, "", err
	}
	data, err := os.ReadFile(p.path(id, metadataFile))
	if err == nil {
		err = json.Unmarshal(data, &meta)
	}
	return meta, state, p.explain(ctx, id, err)
}

func (p *Provider) state(ctx context.Context, id string) (providers.State, error) {
	if err := providerkit.CheckContext(ctx); err != nil {
		return "", err
	}
	// Checked in the reverse of the order in which a delete changes them.
	var lost, deleting bool
	if idPattern.MatchString(id) {
		lost = !exists(p.path(id, workspaceDir))
		deleting = exists(p.path(id, deletingFile))
	}
	switch {
	case !idPattern.MatchString(id) || !exists(p.path(id)):
		if err := p.checkDir(); err != nil {
			return "", err
		}
		return "", &providers.Error{Kind: providers.ErrNotFound, NoEffect: true}
	case deleting:
		return providers.Changing, nil
	case lost:
		return providers.Lost, nil
	case exists(p.path(id, suspendedFile)):
		return providers.Suspended, nil
	}
	return providers.Running, nil
}

// explain turns a failure on one of the provider's own files into ErrNotFound, if that is its cause.
func (p *Provider) explain(ctx context.Context, id string, err error) error {
	if err == nil {
		return nil
	}
	if _, stateErr := p.state(ctx, id); stateErr != nil {
		return stateErr
	}
	return hostFailure(err)
}

// stop leaves a marker, which running commands watch for, and waits until they have died.
func (p *Provider) stop(ctx context.Context, id, marker string) error {
	if _, err := p.state(ctx, id); err != nil {
		return err
	}
	lock, err := os.Open(p.path(id, metadataFile))
	if err == nil {
		defer lock.Close()
		err = os.WriteFile(p.path(id, marker), nil, 0o600)
	}
	if err != nil {
		return p.explain(ctx, id, err)
	}
	for !tryLockExclusive(lock) && exists(p.path(id, marker)) {
		if err := wait.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
	return nil
}

// exists is false only if the system says that there is no such file.
func exists(name string) bool {
	_, err := os.Lstat(name)
	return !errors.Is(err, fs.ErrNotExist)
}
