package calendar

import (
	"testing"
	"time"
)

func TestATypedTimeIsReadBesideAnother(t *testing.T) {
	at := func(day, hour, minute, second int) time.Time {
		return time.Date(2026, 3, day, hour, minute, second, 0, time.Local)
	}
	near := at(10, 23, 0, 0)
	for text, want := range map[string]struct {
		after, before time.Time
		length        time.Duration
	}{
		"23:30":                {at(10, 23, 30, 0), at(9, 23, 30, 0), time.Minute},
		"01:00:05":             {at(11, 1, 0, 5), at(10, 1, 0, 5), time.Second},
		"22:59":                {at(10, 22, 59, 0), at(10, 22, 59, 0), time.Minute},
		"2026-03-01":           {at(1, 0, 0, 0), at(1, 0, 0, 0), 24 * time.Hour},
		" 2026-03-01  06:00 ":  {at(1, 6, 0, 0), at(1, 6, 0, 0), time.Minute},
		"2026-03-01t06:00:00z": {time.Unix(1772344800, 0), time.Unix(1772344800, 0), time.Second},
		"90S":                  {at(10, 23, 1, 30), at(10, 22, 58, 30), time.Millisecond},
	} {
		after, err := After(text, near)
		before, otherErr := Before(text, near)
		if err != nil || otherErr != nil || !after.Start.Equal(want.after) || !before.Start.Equal(want.before) ||
			after.End.Sub(after.Start) != want.length {
			t.Errorf("%q: after is %v (%v), and before %v (%v); want %+v", text, after, err, before, otherErr, want)
		}
	}
	for _, text := range []string{"", "noon", "25:00", "03/01/2026", "14:05 CET"} {
		if _, err := After(text, near); err == nil {
			t.Errorf("%q is taken for a time", text)
		}
	}
}
