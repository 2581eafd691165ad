package storekit

import (
	"iter"

	"github.com/sandbind/sandbind/binding"
)

// Batch yields the records of rows that were read together, or else the error of that read.
func Batch(rows []Row, err error) iter.Seq2[binding.Binding, error] {
	if err != nil {
		return Failed(err)
	}
	return func(yield func(binding.Binding, error) bool) {
		for _, row := range rows {
			if !yield(row.Decode()) {
				return
			}
		}
	}
}
