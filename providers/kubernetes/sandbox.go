package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/container"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// statusLag is how long a kubelet may take to report that a container has ended.
const statusLag = 3 * time.Second

type sandbox struct {
	container.Sandbox
	provider *Provider
	id       string
	// name is the claim's, and its Pod's.
	name     string
	claimUID types.UID
	open     atomic.Bool
	boot     atomic.Pointer[providers.Boot]
}

// newSandbox returns a handle on a running sandbox. halt is what it was woken from, or nil.
func newSandbox(ctx context.Context, p *Provider, found parts, halt *providers.Halt) (*sandbox, error) {
	r, err := recipeOf(found.claim)
	if err != nil {
		return nil, err
	}
	s := &sandbox{provider: p, id: idOf(found.claim), name: found.claim.Name, claimUID: found.claim.UID}
	s.Sandbox = container.Sandbox{Runtime: s, Kind: "kubernetes"}
	if r.HasEnv {
		var secret corev1.Secret
		if _, err := p.api.get(ctx, secrets, secretName(found.claim), &secret); err != nil {
			return nil, err
		}
		if json.Unmarshal(secret.Data[envKey], &s.Env) != nil {
			const cause = "its Secret was removed, so it has lost its environment's variables"
			halt = cmp.Or(halt, &providers.Halt{Cause: cause, At: found.pod.CreationTimestamp.Time})
		}
	}
	s.open.Store(isOpen(found.claim))
	s.boot.Store(&providers.Boot{System: statusOfContainer(found.pod, sandboxContainer).ContainerID, Halt: halt})
	return s, nil
}

func (s *sandbox) ID() string           { return s.id }
func (s *sandbox) Workdir() string      { return container.Workdir }
func (s *sandbox) OwnLoopback() bool    { return true }
func (s *sandbox) Boot() providers.Boot { return *s.boot.Load() }
func (s *sandbox) IsFiltered() bool     { return !s.open.Load() }

func (s *sandbox) As(target any) bool {
	isOfNetwork := providerkit.As[providers.PortDialer](target, s) ||
		providerkit.As[providers.NetworkCloser](target, s) ||
		providerkit.As[providerkit.Filtered](target, s)
	return isOfNetwork || providerkit.As[providers.Duplex](target, s) || providerkit.As[providers.Booted](target, s)
}

func (s *sandbox) KeepAlive(ctx context.Context) (err error) {
	defer providerkit.Describe(ctx, &err, "kubernetes: keep alive", s.id)
	renewErr := s.provider.renewTimer(ctx, s.name)
	if renewErr == nil || ctx.Err() != nil {
		return renewErr
	}
	found, err := s.provider.find(ctx, s.id)
	if err == nil && found.isRunning() && statusOfContainer(found.pod, timerContainer).State.Running == nil {
		return nil // The timer has yet to start.
	}
	return hosted.MarkNoEffect(cmp.Or(err, found.checkRunning(), renewErr))
}

var errVolumeEmptied = errors.New("its volume no longer holds its files, and was emptied or replaced: " +
	"put them back, or have the session go on from its last checkpoint")

// checkVolume runs a program that does nothing, since each begins by looking for the volume's mark.
func (s *sandbox) checkVolume(ctx context.Context) error {
	_, _, err := s.RunTask(ctx, container.Task{Program: shell.Program{Argv: []string{":"}}, Dir: "/"})
	return err
}

// checkRunning returns why a sandbox takes no commands, or nil.
func (s parts) checkRunning() error {
	if s.claim == nil || s.isRunning() {
		return nil
	}
	if halt := haltOf(s.pod); halt != nil {
		return &providers.Error{Kind: providers.ErrNotRunning, Err: halt}
	}
	_, detail := s.state()
	return &providers.Error{Kind: providers.ErrNotRunning, Err: errors.New(detail)}
}

func (s *sandbox) Explain(ctx context.Context, cause error) error {
	found, err := s.provider.find(ctx, s.id)
	if err == nil && found.isRunning() && !errors.Is(cause, errVolumeEmptied) {
		if changed, _ := s.provider.api.awaitChange(ctx, found.pod, statusLag); changed {
			found, err = s.provider.find(ctx, s.id)
		}
	}
	if err := cmp.Or(err, found.checkRunning()); err != nil {
		return hosted.MarkUncertain(err)
	}
	restarted := statusOfContainer(found.pod, sandboxContainer).ContainerID != s.Boot().System
	switch halt := haltOf(found.pod); {
	case errors.Is(cause, errVolumeEmptied):
		_ = s.provider.api.delete(ctx, pods, found.pod) // Best effort: the idle timer also ends it.
		return &providers.Error{Kind: providers.ErrNotRunning, Err: errVolumeEmptied}
	case restarted && halt != nil:
		return &providers.Error{Kind: providers.ErrNotRunning, Err: halt}
	}
	return hosted.MarkUncertain(cause)
}

func (s *sandbox) ExplainCut(ctx context.Context) error {
	return s.Explain(ctx, fmt.Errorf("%w, or the connection to its node broke", hosted.ErrOutputCut))
}

func (s *sandbox) Halt(ctx context.Context, reason container.HaltReason) (*providers.Halt, error) {
	if err := s.provider.Suspend(ctx, s.id); err != nil {
		return nil, err
	}
	return &providers.Halt{Cause: string(reason), At: time.Now()}, nil
}

// CloseNetwork implements [providers.NetworkCloser]. It replaces the Pod, since a policy may spare connections that
// are already open.
func (s *sandbox) CloseNetwork(ctx context.Context) (err error) {
	defer providerkit.Describe(ctx, &err, "kubernetes: close network", s.id)
	if !s.open.Load() {
		return nil
	}
	found, err := s.provider.find(ctx, s.id)
	if err := cmp.Or(err, found.checkRunning()); err != nil {
		return hosted.MarkNoEffect(err)
	}
	if err := s.provider.api.setLabel(ctx, claims, found.claim, networkLabel, closedNetwork); err != nil {
		return err
	}
	closed, err := s.provider.connect(ctx, s.id)
	if err != nil {
		return hosted.MarkUncertain(err)
	}
	s.boot.Store(closed.boot.Load())
	s.open.Store(false)
	return nil
}
