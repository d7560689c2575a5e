//go:build !unix

package server

import "math"

// freeSpace is not measured here, so only --max-store limits the store.
func freeSpace(string) (int64, error) { return math.MaxInt64 / 2, nil }
