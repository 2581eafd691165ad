package main

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
)

// crashingStore ends the process once a number of records have been written, if that is set.
type crashingStore struct {
	binding.Store
	writesLeft atomic.Int64
}

func (s *crashingStore) count(err error) error {
	if s.writesLeft.Add(-1) == 0 {
		os.Exit(9)
	}
	return err
}

func (s *crashingStore) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	return s.count(s.Store.Put(ctx, b, prev))
}

func (s *crashingStore) Delete(ctx context.Context, key binding.Key, prev binding.Revision) error {
	return s.count(s.Store.Delete(ctx, key, prev))
}

// tidy prints "broken ..." for each sandbox that it takes for a stray, and then sweeps.
func (w worker) tidy(ctx context.Context) error {
	findings, err := w.Reconcile(ctx, "main")
	for _, f := range findings {
		if f.Kind != lifecycle.FindingUnexplained || w.DeleteStray(ctx, "main", f.ID) == nil {
			fmt.Println("broken P2", f)
		}
	}
	for i := 0; i < 2 && err == nil; i++ {
		_, err = w.Sweep(ctx, nil)
	}
	return err
}
