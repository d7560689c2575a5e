package main

import (
	"errors"
	"os"
	"testing"
	"testing/fstest"
)

func TestAnEntryIsMadeAgainOnlyAfterAFailureOrAChange(t *testing.T) {
	c, broken := cache(t.TempDir()), errors.New("the guest hung")
	for at, step := range []struct {
		config  string
		outcome error
		made    bool
	}{
		{"a", broken, true},
		{"a", nil, true},
		{"a", nil, false},
		{"b", nil, true},
	} {
		made := false
		_, err := c.entry("disk", []any{fstest.MapFS{"etc/config": {Data: []byte(step.config)}}}, func(path string) error {
			made = true
			return errors.Join(os.Mkdir(path, 0o700), step.outcome)
		})
		if made != step.made || !errors.Is(err, step.outcome) {
			t.Errorf("step %d: made %t with error %v, want %t with %v", at, made, err, step.made, step.outcome)
		}
	}
}
