package calendar

import (
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
)

func open(zone, start, end string, days ...string) []events.Window {
	return []events.Window{{TimeZone: zone, Start: start, End: end, Days: days}}
}

func utc(t *testing.T, text string) time.Time {
	if text == "" {
		return time.Time{}
	}
	at, err := time.Parse("2006-01-02 15:04", text)
	if err != nil {
		t.Fatal(err)
	}
	return at
}

// 2026-01-03 is a Saturday. New York's clocks change on 03-08 and 11-01, and Paris's on 03-29 and 10-25.
func TestNext(t *testing.T) {
	const paris, newYork, hour = "Europe/Paris", "America/New_York", time.Hour
	night := open("UTC", "22:00", "06:00", "Sat")
	for _, c := range []struct {
		name    string
		windows []events.Window
		now     string
		length  time.Duration
		want    string
	}{
		{"no windows", nil, "2026-01-01 12:00", 1000 * hour, "2026-01-01 12:00"},
		{"before it opens", night, "2026-01-01 12:00", hour, "2026-01-03 22:00"},
		{"past midnight", night, "2026-01-04 03:00", hour, "2026-01-04 03:00"},
		{"fits exactly", night, "2026-01-04 05:00", hour, "2026-01-04 05:00"},
		{"too little left", night, "2026-01-04 05:01", hour, "2026-01-10 22:00"},
		{"as it closes", night, "2026-01-04 06:00", 0, "2026-01-10 22:00"},
		{"never long enough", night, "2026-01-01 12:00", 9 * hour, ""},
		{"windows that touch", append(open("UTC", "06:00", "08:00", "Sun"), night...), "2026-01-01 12:00", 10 * hour, "2026-01-03 22:00"},
		{"a window within another", append(open("UTC", "23:00", "01:00", "Sat"), night...), "2026-01-04 00:30", 4 * hour,
			"2026-01-04 00:30"},
		{"whole days", open("UTC", "00:00", "24:00", "saturday", " SUN "), "2026-01-01 12:00", 48 * hour, "2026-01-03 00:00"},
		{"every day", open(" UTC ", "9:00", "17:00"), "2026-01-01 18:00", hour, "2026-01-02 09:00"},
		{"the zone's own day", open("Pacific/Auckland", "02:00", "04:00", "Sat"), "2026-01-01 12:00", hour, "2026-01-02 13:00"},
		{"half-hour zone", open("Asia/Kolkata", "02:00", "04:00"), "2026-01-01 12:00", hour, "2026-01-01 20:30"},
		{"summer time", open(paris, "22:00", "06:00"), "2026-07-01 12:00", hour, "2026-07-01 20:00"},
		{"a short night", open(paris, "22:00", "06:00", "Sat"), "2026-03-28 12:00", 8 * hour, "2026-04-04 20:00"},
		{"a long night", open(paris, "22:00", "06:00", "Sat"), "2026-10-24 12:00", 9 * hour, "2026-10-24 20:00"},
		{"a skipped start, west", open(newYork, "02:30", "05:00"), "2026-03-08 05:00", hour, "2026-03-08 07:00"},
		{"a skipped start, east", open(paris, "02:30", "05:00"), "2026-03-28 23:00", hour, "2026-03-29 01:00"},
		{"a skipped end, west", open(newYork, "01:00", "02:30"), "2026-03-08 06:45", 0, "2026-03-08 06:45"},
		{"a skipped end, east", open(paris, "01:00", "02:30"), "2026-03-29 01:15", 0, "2026-03-29 23:00"},
		{"a skipped window", open(paris, "02:10", "02:50"), "2026-03-28 23:00", 0, "2026-03-30 00:10"},
		{"a skipped midnight", open("America/Havana", "00:00", "02:00", "Sun"), "2026-03-07 12:00", 0, "2026-03-08 05:00"},
		{"a repeated start, west", open(newYork, "01:30", "05:00"), "2026-11-01 04:00", hour, "2026-11-01 05:30"},
		{"a repeated start, east", open(paris, "02:30", "05:00"), "2026-10-24 22:00", hour, "2026-10-25 00:30"},
	} {
		calendar, err := New(c.windows)
		if err != nil {
			t.Errorf("%s: %v", c.name, err)
		} else if got := calendar.Next(utc(t, c.now), c.length); !got.Equal(utc(t, c.want)) {
			t.Errorf("%s: got %s, want %q", c.name, got, c.want)
		}
	}
}

func TestBadWindowsAreExplained(t *testing.T) {
	for want, windows := range map[string][]events.Window{
		`timeZone "" is not known`:          open("", "22:00", "06:00"),
		`timeZone " " is not known`:         open(" ", "22:00", "06:00"),
		`timeZone "Local" is not known`:     open("Local", "22:00", "06:00"),
		`timeZone "Paris" is not known`:     open("Paris", "22:00", "06:00"),
		`"10pm" is not a time of day`:       open("UTC", "10pm", "06:00"),
		`"24:30" is not a time of day`:      open("UTC", "22:00", "24:30"),
		`"" is not a time of day`:           open("UTC", "22:00", ""),
		`write "00:00", and the day after`:  open("UTC", "24:00", "06:00", "Sat"),
		`"S" is not a day`:                  open("UTC", "22:00", "06:00", "S"),
		`window 2: "Mon-Fri" is not a day:`: append(open("UTC", "22:00", "06:00"), open("UTC", "22:00", "06:00", "Mon-Fri")...),
	} {
		if _, err := New(windows); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %s, got %v", want, err)
		}
	}
}
