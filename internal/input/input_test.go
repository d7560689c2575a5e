package input

import (
	"errors"
	"strings"
	"testing"
)

func TestTextLimit(t *testing.T) {
	if text, err := Text(strings.NewReader("four"), 4); err != nil || string(text) != "four" {
		t.Errorf("at the limit: got %q, %v", text, err)
	}
	if _, err := Text(strings.NewReader("four"), 3); !errors.Is(err, ErrTooLarge) {
		t.Errorf("past the limit: got %v", err)
	}
}
