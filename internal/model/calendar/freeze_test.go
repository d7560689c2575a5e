package calendar

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
)

func frozen(zone, from, to string) []events.Freeze {
	return []events.Freeze{{TimeZone: zone, From: from, To: to}}
}

func TestFreezes(t *testing.T) {
	holidays := frozen("UTC", "2026-12-20", "2027-01-03")
	for _, c := range []struct {
		name      string
		windows   []events.Window
		freezes   []events.Freeze
		now, want string
		after     string
	}{
		{"fits before", nil, holidays, "2026-12-19 23:00", "2026-12-19 23:00", ""},
		{"would run into it", nil, holidays, "2026-12-19 23:01", "2027-01-04 00:00", "the freeze from 2026-12-20 to 2027-01-03"},
		{"is over", nil, holidays, "2027-01-04 00:00", "2027-01-04 00:00", ""},
		{"the window after", open("UTC", "22:00", "06:00", "Sat"), holidays, "2026-12-21 00:00", "2027-01-09 22:00", "2027-01-03"},
		{"the rest of a window", open("UTC", "22:00", "06:00", "Sun"), holidays, "2026-12-21 00:00", "2027-01-04 00:00", "2027-01-03"},
		{"longer than any search", open("UTC", "22:00", "06:00"), frozen("UTC", "2026-01-01", "2036-01-01 12:00"), "2026-12-21 00:00",
			"2036-01-01 22:00", "2036"},
		{"until 24:00", nil, frozen("UTC", "2026-12-20", "2027-01-03 24:00"), "2026-12-21 00:00", "2027-01-04 00:00", "24:00"},
		{"a day of 25 hours", nil, frozen("Europe/Paris", "2026-10-25", "2026-10-25"), "2026-10-24 22:00", "2026-10-25 23:00", "10-25"},
		{"one after another", nil, append(frozen("UTC", " 2027-01-04t00:30 ", "2027-01-05  08:00:00"), holidays...), "2026-12-21 00:00",
			"2027-01-05 08:00", "2027-01-05"},
	} {
		calendar, err := New(c.windows, c.freezes)
		if err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		got, after := calendar.Next(utc(t, c.now), time.Hour)
		if !got.Equal(utc(t, c.want)) || !strings.Contains(after, c.after) || (after == "") != (c.after == "") {
			t.Errorf("%s: got %s after %q, want %s after %q", c.name, got, after, c.want, c.after)
		}
	}
}

func TestBadFreezesAreExplained(t *testing.T) {
	for want, freezes := range map[string][]events.Freeze{
		`freeze 1: from is "20/12/2026": write it like`: frozen("UTC", "20/12/2026", "2027-01-03"),
		`to is ""`:                  frozen("UTC", "2026-12-20", ""),
		`to is "2027-02-30"`:        frozen("UTC", "2026-12-20", "2027-02-30"),
		`with its zone in timeZone`: frozen("UTC", "2026-12-20T18:00:00+01:00", "2027-01-03"),
		`check the years`:           frozen("UTC", "2026-12-20", "2026-01-03"),
		`timeZone is required`:      frozen("", "2026-12-20", "2027-01-03"),
		`name is too long`:          {{Name: strings.Repeat("n", 201), From: "2026-12-20", To: "2027-01-03", TimeZone: "UTC"}},
	} {
		if _, err := New(nil, freezes); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %s, got %v", want, err)
		}
	}
}

// The answer is found again by reading the zone's clock hour by hour, through the changes of daylight saving.
// Windows and freezes begin and end between 04:00 and 23:00, where no change falls.
func TestNextAgreesWithWatchingTheClock(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		name := []string{"UTC", "Europe/Paris", "America/New_York", "Australia/Sydney"}[random.IntN(4)]
		zone, _ := time.LoadLocation(name)
		now := time.Date(2026, 1, 1+random.IntN(365), random.IntN(24), 0, 0, 0, time.UTC)
		weekday, week, start, end := time.Weekday(random.IntN(7)), random.IntN(5), 4+random.IntN(20), 4+random.IntN(20)
		from := now.AddDate(0, 0, random.IntN(40)-10)
		first, last := from.Format(time.DateOnly), from.AddDate(0, 0, random.IntN(40)).Format(time.DateOnly)
		opensOn := func(at time.Time) bool { return at.Weekday() == weekday && (week == 0 || (at.Day()+6)/7 == week) }
		isOpen := func(at time.Time) bool {
			at = at.In(zone)
			if date := at.Format(time.DateOnly); date >= first && date <= last {
				return false
			}
			if end > start {
				return opensOn(at) && at.Hour() >= start && at.Hour() < end
			}
			yesterday := time.Date(at.Year(), at.Month(), at.Day()-1, 12, 0, 0, 0, zone)
			return (opensOn(at) && at.Hour() >= start) || (opensOn(yesterday) && at.Hour() < end)
		}
		hours := 1 + random.IntN((end-start+23)%24+1)
		want := now
		for free := 0; free < hours; {
			if free++; !isOpen(want.Add(time.Duration(free-1) * time.Hour)) {
				want, free = want.Add(time.Duration(free)*time.Hour), 0
			}
		}

		days := []string{"", "first", "second", "third", "fourth"}[week] + " " + weekday.String()
		calendar, err := New(open(name, fmt.Sprint(start, ":00"), fmt.Sprint(end, ":00"), days), frozen(name, first, last))
		if got, _ := calendar.Next(now, time.Duration(hours)*time.Hour); err != nil || !got.Equal(want) {
			t.Errorf("seed %d: got %s and %v, want %s", seed, got, err, want)
		}
	}
}
