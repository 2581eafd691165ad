package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/container"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// watchTimeout is the longest wait for a change, after which the sandbox is read again anyway.
const watchTimeout = 10 * time.Second

// Connect implements [providers.Provider]. It starts a Pod if there is none, and never while an earlier one may still
// be running. It removes a Pod that cannot start, and leaves the claim as it is.
func (p *Provider) Connect(ctx context.Context, id string) (_ providers.Sandbox, err error) {
	defer providerkit.Describe(ctx, &err, "kubernetes: connect", id)
	s, err := p.connect(ctx, id)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (p *Provider) connect(ctx context.Context, id string) (*sandbox, error) {
	w := &waker{provider: p, id: id, deadline: time.Now().Add(p.startTimeout)}
	s, err := w.wake(ctx)
	if w.acted {
		return s, hosted.MarkUncertain(err)
	}
	return s, hosted.MarkNoEffect(err)
}

// waker holds the state of one call to Connect.
type waker struct {
	provider *Provider
	id       string
	deadline time.Time
	// acted means that it has made or deleted a Pod.
	acted bool
	// starting is the Pod that it has seen on its way up, whose timer is fresh.
	starting types.UID
	// halt is why an earlier Pod ended.
	halt *providers.Halt
}

func (w *waker) wake(ctx context.Context) (*sandbox, error) {
	for {
		s, err := w.provider.find(ctx, w.id)
		if err != nil {
			return nil, err
		}
		ready, err := w.advance(ctx, s)
		if err != nil {
			return nil, err
		}
		if ready {
			return w.finish(ctx, s)
		}
	}
}

// advance takes one step towards a running Pod with a fresh idle timer, and reports whether it was the last.
func (w *waker) advance(ctx context.Context, s parts) (ready bool, _ error) {
	state, detail := s.state()
	switch {
	case state == providers.Lost:
		return false, providerkit.Refuse(providers.ErrNotFound, "%s", detail)
	case state == providers.Broken:
		return false, providerkit.Refuse(providers.ErrNotRunning, "%s", detail)
	case s.pod != nil && isOpen(s.pod) && !isOpen(s.claim) && s.pod.DeletionTimestamp == nil:
		return false, w.deletePod(ctx, s.pod) // A CloseNetwork was cut short.
	case state == providers.Running && s.pod.UID == w.starting:
		return true, nil
	case time.Now().After(w.deadline):
		return false, w.giveUp(ctx, s.pod, fmt.Errorf("after %v, %s", w.provider.startTimeout, detail))
	case state == providers.Running:
		return w.renew(ctx, s.pod)
	case s.pod == nil:
		return false, w.createPod(ctx, s.claim)
	case s.pod.DeletionTimestamp != nil:
		w.halt = cmp.Or(haltOf(s.pod), w.halt)
		return false, w.provider.awaitStop(ctx, s.pod)
	case s.isEnding() && s.pod.UID != w.starting:
		w.halt = haltOf(s.pod)
		return false, w.deletePod(ctx, s.pod)
	}
	return false, w.awaitStart(ctx, s.pod)
}

func (w *waker) createPod(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	r, err := recipeOf(claim)
	if err != nil {
		return err
	}
	if err := w.provider.network.verify(ctx, r, claim); err != nil {
		return err
	}
	pod := newPod(claim, r)
	_, err = w.provider.api.create(ctx, pods, pod)
	w.acted = w.acted || !providers.NoEffect(err)
	w.starting = pod.UID
	return err
}

func (w *waker) deletePod(ctx context.Context, pod *corev1.Pod) error {
	w.acted = true
	return w.provider.api.delete(ctx, pods, pod)
}

func (w *waker) awaitStart(ctx context.Context, pod *corev1.Pod) error {
	w.starting = pod.UID
	if err := startFailure(pod); err != nil {
		return w.giveUp(ctx, pod, err)
	}
	_, err := w.provider.api.awaitChange(ctx, pod, min(watchTimeout, time.Until(w.deadline)))
	if errors.Is(err, context.DeadlineExceeded) {
		err = &providers.Error{Kind: err, Err: fmt.Errorf("its Pod is waiting: %s", waitingFor(pod))}
	}
	if ctx.Err() != nil && pod.Spec.NodeName == "" { // One that has a node will start its timer.
		return w.giveUp(ctx, pod, err)
	}
	return err
}

// giveUp removes a Pod that has not started. It has no idle timer yet, and would hold its quota for ever.
func (w *waker) giveUp(ctx context.Context, pod *corev1.Pod, cause error) error {
	if pod != nil && pod.UID == w.starting {
		ctx, cancel := wait.CleanupContext(ctx, hosted.CleanupTimeout)
		defer cancel()
		_ = w.deletePod(ctx, pod) // Best effort: the manager suspends or deletes what may be running.
	}
	return cause
}

// renew restarts the timer of a Pod that reads as running. That also shows that its node answers.
func (w *waker) renew(ctx context.Context, pod *corev1.Pod) (ready bool, _ error) {
	if statusOfContainer(pod, timerContainer).State.Running == nil {
		w.starting = pod.UID
		return true, nil
	}
	err := w.provider.renewTimer(ctx, pod.Name)
	if err == nil {
		return true, nil
	}
	// The Pod may have ended a moment ago.
	if changed, _ := w.provider.api.awaitChange(ctx, pod, statusLag); changed {
		return false, nil
	}
	if errors.Is(err, container.ErrProcessLimit) {
		w.halt = &providers.Halt{Cause: string(container.AtProcessLimit), At: time.Now()}
		return false, w.deletePod(ctx, pod)
	}
	return false, cmp.Or(ctx.Err(), err)
}

// finish returns a handle on a running sandbox.
func (w *waker) finish(ctx context.Context, found parts) (*sandbox, error) {
	s, err := newSandbox(ctx, w.provider, found, cmp.Or(haltOf(found.pod), w.halt))
	if err != nil {
		return nil, err
	}
	if found.claim.Labels[preparedLabel] == "" {
		return s, w.provider.api.setLabel(ctx, claims, found.claim, preparedLabel, "true")
	}
	if found.pod.UID == w.starting {
		return s, s.checkVolume(ctx)
	}
	return s, nil
}
