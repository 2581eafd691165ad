package kubernetes

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// Inspect implements [providers.Provider]. A sandbox whose Pod is gone, finished or evicted is Suspended. One whose
// claim is being deleted is Running for as long as its Pod is, so that it can be saved, and then Lost.
func (p *Provider) Inspect(ctx context.Context, id string) (_ providers.Info, err error) {
	defer providerkit.Describe(ctx, &err, "kubernetes: inspect", id)
	s, err := p.find(ctx, id)
	if err != nil {
		return providers.Info{}, err
	}
	return s.info(), nil
}

// Suspend implements [providers.Provider]. It deletes the Pod, and waits until its node confirms that it has ended.
func (p *Provider) Suspend(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "kubernetes: suspend", id)
	s, err := p.find(ctx, id)
	if err != nil || s.pod == nil {
		return err
	}
	return p.removePod(ctx, s.pod)
}

// removePod returns once a Pod has gone.
func (p *Provider) removePod(ctx context.Context, pod *corev1.Pod) error {
	if err := p.api.delete(ctx, pods, pod); err != nil {
		return err
	}
	for {
		var now corev1.Pod
		found, err := p.api.get(ctx, pods, pod.Name, &now)
		switch {
		case err != nil:
			return hosted.MarkUncertain(err)
		case !found || now.UID != pod.UID:
			return nil
		case now.DeletionTimestamp == nil:
			return errors.New("the API server did not begin to delete the Pod")
		}
		if err := p.awaitStop(ctx, &now); err != nil {
			return hosted.MarkUncertain(err)
		}
	}
}

// awaitStop waits for a change to a Pod that is being deleted. It does so even for one that is overdue, whose node may
// just have come back.
func (p *Provider) awaitStop(ctx context.Context, pod *corev1.Pod) error {
	changed, err := p.api.awaitChange(ctx, pod, watchTimeout)
	if err != nil || changed {
		return err
	}
	return checkStopping(pod)
}

// Delete implements [providers.Provider]. It removes the claim, the Pod and the Secret. The storage class's reclaim
// policy says what becomes of the volume.
func (p *Provider) Delete(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "kubernetes: delete", id)
	s, err := p.find(ctx, id)
	if err != nil {
		return err
	}
	return p.remove(ctx, s)
}

// remove returns once no part of a sandbox is left. The cluster keeps a deleted claim until its Pod has gone, so it
// can be found until then, and starts no other Pod for it.
func (p *Provider) remove(ctx context.Context, s parts) error {
	if err := p.api.delete(ctx, claims, s.claim); err != nil {
		return err
	}
	if err := p.api.delete(ctx, secrets, &metav1.ObjectMeta{Name: secretName(s.claim)}); err != nil {
		return hosted.MarkUncertain(err)
	}
	id := idOf(s.claim)
	err := hosted.Poll(ctx, stopTimeout, "the claim to go", func() (gone bool, err error) {
		if s.pod != nil {
			if err := p.removePod(ctx, s.pod); err != nil {
				return false, err
			}
		}
		s, err = p.find(ctx, id)
		if errors.Is(err, providers.ErrNotFound) {
			return true, nil
		}
		return false, err
	})
	return hosted.MarkUncertain(err)
}
