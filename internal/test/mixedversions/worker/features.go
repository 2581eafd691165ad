package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/sandbind/sandbind/lifecycle"
)

// The test replaces this file when it builds the worker from the first release, which has none of these.

// addFeatures sets a pool and a cap that is never reached, and prints "counted TOKEN START END ID" for each run that has ended.
func addFeatures(cfg *lifecycle.Config) {
	cfg.Environments[0].Pool.Size = map[bool]int{true: 4, false: 1}[os.Args[2] == "work"]
	cfg.Limits = func(context.Context, string) (lifecycle.Limits, error) {
		return lifecycle.Limits{MaxRunning: 1000}, nil
	}
	cfg.Hooks.Usage = func(_ context.Context, run lifecycle.Run) error {
		if !run.Open {
			fmt.Println("counted", run.Token, run.Start.UnixMilli(), run.End.UnixMilli(), run.ID)
		}
		return nil
	}
}

func turnOptions() []lifecycle.AcquireOption {
	return [][]lifecycle.AcquireOption{{lifecycle.Exclusive()}, nil, nil, nil, nil, nil, nil, nil}[rand.N(8)]
}

func (w worker) fillPool(ctx context.Context) error {
	go w.Run(ctx)
	for ; ; time.Sleep(10 * time.Millisecond) {
		if pools, err := w.Pools(ctx); err != nil || len(pools) > 0 && pools[0].Ready > 0 {
			return err
		}
	}
}
