package main

import (
	"context"
	"log"
	"os"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

// agent does on one node what a real cluster has add-ons for: it makes volumes, and enforces network policies.
type agent struct {
	node   string
	client kubernetes.Interface
	seen   informers.SharedInformerFactory
	// rules is what nftables was last given.
	rules string
}

func runAgent(ctx context.Context) error {
	node, err := os.Hostname()
	if err != nil {
		return err
	}
	cfg, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	cfg.QPS = -1 // no limit
	client, err := kubernetes.NewForConfig(cfg)
	if err != nil {
		return err
	}
	a := &agent{node: node, client: client, seen: informers.NewSharedInformerFactory(client, 10*time.Second)}
	if err := a.addStorageClass(ctx); err != nil {
		return err
	}
	changed, err := a.watch(ctx)
	if err != nil {
		return err
	}
	for range changed {
		if err := a.enforcePolicies(ctx); err != nil {
			log.Print(err)
		}
		if err := a.provideVolumes(ctx); err != nil {
			log.Print(err)
		}
	}
	return nil
}

// watch returns a channel that receives after any change to what the agent reads.
func (a *agent) watch(ctx context.Context) (<-chan struct{}, error) {
	changed := make(chan struct{}, 1)
	notify := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	handler := cache.ResourceEventHandlerFuncs{
		AddFunc:    notify,
		UpdateFunc: func(_, object any) { notify(object) },
		DeleteFunc: notify,
	}
	core := a.seen.Core().V1()
	for _, informer := range []cache.SharedIndexInformer{
		core.Pods().Informer(),
		core.PersistentVolumeClaims().Informer(),
		core.PersistentVolumes().Informer(),
		a.seen.Networking().V1().NetworkPolicies().Informer(),
	} {
		if _, err := informer.AddEventHandler(handler); err != nil {
			return nil, err
		}
	}
	a.seen.Start(ctx.Done())
	a.seen.WaitForCacheSync(ctx.Done())
	return changed, nil
}
