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

func cronAt(zone, schedule string, d time.Duration) []events.Window {
	return []events.Window{{TimeZone: zone, Cron: schedule, Duration: events.Duration(d)}}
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

		{"the second Tuesday", open("UTC", "22:00", "02:00", "Second  tuesday"), "2026-01-01 12:00", hour, "2026-01-13 22:00"},
		{"five weeks ahead", open("UTC", "22:00", "02:00", "2nd Tue"), "2026-03-11 01:30", hour, "2026-04-14 22:00"},
		{"the last of five", open("UTC", "22:00", "02:00", "last Fri"), "2026-01-01 12:00", hour, "2026-01-30 22:00"},
		{"monthly and weekly days", open("UTC", "22:00", "02:00", "first Sun", "Wed"), "2026-01-01 12:00", hour, "2026-01-04 22:00"},
		{"weekly and monthly days", open("UTC", "22:00", "02:00", "first Sun", "Wed"), "2026-01-05 12:00", hour, "2026-01-07 22:00"},
		{"cron", cronAt(paris, " 30 22  * * sat,sun ", 2*hour), "2026-01-01 12:00", hour, "2026-01-03 21:30"},
		{"cron, open now", cronAt("UTC", "0 0 1 * *", 240*hour), "2026-01-09 12:00", hour, "2026-01-09 12:00"},
		{"cron's second Tuesday", cronAt("UTC", "0 22 * * tue#2", hour), "2026-01-01 12:00", hour, "2026-01-13 22:00"},
		{"cron's Sunday as 7", cronAt("UTC", "0 22 ? * 7", hour), "2026-01-01 12:00", hour, "2026-01-04 22:00"},
		{"the month's last day", cronAt("UTC", "0 22 L * *", hour), "2026-02-01 12:00", hour, "2026-02-28 22:00"},
		{"a leap day", cronAt("UTC", "0 22 29 2 *", hour), "2024-03-01 12:00", hour, "2028-02-29 22:00"},
		{"minutes that touch", cronAt("UTC", "* 9-16 * * 1-5", time.Minute), "2026-01-02 16:30", hour, "2026-01-05 09:00"},
		{"minutes that do not", cronAt("UTC", "*/2 * * * *", time.Minute), "2026-01-02 16:30", hour, ""},
		{"cron, a skipped start", cronAt(paris, "30 2 * * *", hour), "2026-03-28 23:00", hour, "2026-03-29 01:00"},
		{"cron, a repeated start opens once", cronAt(paris, "30 2 * * *", hour), "2026-10-25 01:30", 0, "2026-10-26 01:30"},
		{"a duration is elapsed time", cronAt(paris, "0 22 * * SAT", 8*hour), "2026-03-28 12:00", 8 * hour, "2026-03-28 21:00"},
	} {
		calendar, err := New(c.windows, nil)
		if err != nil {
			t.Errorf("%s: %v", c.name, err)
		} else if got, _ := calendar.Next(utc(t, c.now), c.length); !got.Equal(utc(t, c.want)) {
			t.Errorf("%s: got %s, want %q", c.name, got, c.want)
		}
	}
}

func TestBadWindowsAreExplained(t *testing.T) {
	for want, windows := range map[string][]events.Window{
		`timeZone is required`:              open("", "22:00", "06:00"),
		`timeZone is required: give`:        open(" ", "22:00", "06:00"),
		`timeZone "Local" is not known`:     open("Local", "22:00", "06:00"),
		`timeZone "Paris" is not known`:     open("Paris", "22:00", "06:00"),
		`"10pm" is not a time of day`:       open("UTC", "10pm", "06:00"),
		`"24:30" is not a time of day`:      open("UTC", "22:00", "24:30"),
		`"" is not a time of day`:           open("UTC", "22:00", ""),
		`write "00:00", and the day after`:  open("UTC", "24:00", "06:00", "Sat"),
		`"S" is not a day`:                  open("UTC", "22:00", "06:00", "S"),
		`window 2: "Mon-Fri" is not a day:`: append(open("UTC", "22:00", "06:00"), open("UTC", "22:00", "06:00", "Mon-Fri")...),
		`"fifth Friday" is not a day`:       open("UTC", "22:00", "06:00", "fifth Friday"),
		`"Sat Sun" is not a day`:            open("UTC", "22:00", "06:00", "Sat Sun"),
		`must have five fields`:             cronAt("UTC", "0 0 22 * * SAT", time.Hour),
		`with its zone in timeZone`:         cronAt("UTC", "TZ=Asia/Tokyo 0 22 * *", time.Hour),
		`write "TUE#2"`:                     cronAt("UTC", "0 22 8-14 * 2", time.Hour),
		`give cron a duration`:              cronAt("UTC", "0 22 * * *", 0),
		`from 1m to 744h`:                   cronAt("UTC", "0 22 * * *", 745*time.Hour),
		`cron "0 25 * * *": `:               cronAt("UTC", "0 25 * * *", time.Hour),
		`a date that never comes`:           cronAt("UTC", "0 22 30 2 *", time.Hour),
		`give either cron and duration, or`: {{Start: "22:00", Duration: events.Duration(time.Hour), TimeZone: "UTC"}},
	} {
		if _, err := New(windows, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %s, got %v", want, err)
		}
	}
}
