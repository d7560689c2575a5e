package dump

import (
	"cmp"
	"runtime"
	"sync"
	"sync/atomic"
)

// inParallel converts inputs on all cores. Inputs are taken in order, so the error is always the earliest input's.
func inParallel[In, Out any](inputs []In, convert func(*In) (Out, error)) ([]Out, error) {
	outputs, errs := make([]Out, len(inputs)), make([]error, len(inputs))
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(inputs)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(inputs)); i = next.Add(1) - 1 {
				if outputs[i], errs[i] = convert(&inputs[i]); errs[i] != nil {
					next.Store(int64(len(inputs)))
				}
			}
		})
	}
	workers.Wait()
	return outputs, cmp.Or(errs...)
}
