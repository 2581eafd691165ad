package testkit

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"
)

// Scale returns the small size of a test, or the large one if SANDBIND_TEST_LARGE is set.
func Scale(small, large int) int {
	if os.Getenv("SANDBIND_TEST_LARGE") != "" {
		return large
	}
	return small
}

// Slow skips a test that takes several seconds, so that a first "go test ./..." is quick.
func Slow(t testing.TB) {
	t.Helper()
	if os.Getenv("SANDBIND_TEST_SLOW")+os.Getenv("SANDBIND_TEST_LARGE") == "" {
		t.Skip("this test is slow: set SANDBIND_TEST_SLOW, as .ci/run does")
	}
}

// PeakHeap returns the most that the heap grew by while work ran, sampled every millisecond. It collects
// eagerly meanwhile, so that garbage counts for little. No other test may be running.
func PeakHeap(work func()) uint64 {
	defer debug.SetGCPercent(debug.SetGCPercent(20))
	inUse := func() uint64 {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	runtime.GC()
	base := inUse()
	stop := make(chan struct{})
	result := make(chan uint64, 1)
	go func() {
		var peak uint64
		for {
			peak = max(peak, max(inUse(), base)-base)
			select {
			case <-stop:
				result <- peak
				return
			case <-time.After(time.Millisecond):
			}
		}
	}()
	func() {
		defer close(stop) // even if work ends the test
		work()
	}()
	return <-result
}
