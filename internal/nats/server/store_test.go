package server

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTheStoresLimitFitsItsDisk(t *testing.T) {
	for _, test := range []struct{ asked, stored, free, want int64 }{
		{free: 1000, want: 750},
		{stored: 600, free: 400, want: 750},
		{asked: 500, free: 1000, want: 500},
		{asked: 5000, free: 1000, want: 750},
	} {
		s := Settings{Store: t.TempDir(), MaxStore: test.asked}
		if err := os.WriteFile(filepath.Join(s.Store, "1.blk"), make([]byte, test.stored), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := s.fitStore(func(string) (int64, error) { return test.free, nil }); err != nil || s.MaxStore != test.want {
			t.Errorf("%+v: the limit is %d, with the error %v", test, s.MaxStore, err)
		}
	}
}

func TestAServersNameGoesWithItsNode(t *testing.T) {
	s := Settings{Name: "refit-nats", Store: "store"}
	if err := s.PlaceOn("b", []string{"c", "b", "a"}); err != nil || s.Name != "refit-nats-1" || s.Store != filepath.Join("store", s.Name) {
		t.Errorf("got %+v and %v", s, err)
	}
	if s.PlaceOn("d", []string{"a"}) == nil {
		t.Error("a node that is not listed was given a name")
	}
}
