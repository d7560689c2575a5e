package calendar

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"

	"github.com/refit-k8s/refit/events"
)

const (
	maxDuration = 31 * day
	// maxClockChange is the most that a zone's clocks move for daylight saving.
	maxClockChange = 2 * time.Hour
)

// How far to look for a window. A weekly one gets two tries, since daylight saving can shorten one. Cron can name 29 February.
const (
	weeklyHorizon  = 15 * day
	monthlyHorizon = 71 * day
	cronHorizon    = 4 * 366 * day
)

var cronParser = cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Extended)

// window opens at each reading of its schedule.
type window struct {
	schedule cron.Schedule
	zone     *time.Location
	length   time.Duration
	// byClock says that length is on the zone's clocks, as between a start and an end, and is not elapsed time.
	byClock bool
	horizon time.Duration
}

// opening is one time that a window is open.
type opening struct {
	span
	reading time.Time
}

// after returns the first opening after a reading.
func (w window) after(reading time.Time) opening {
	next := w.schedule.Next(reading)
	if next.IsZero() {
		next = reading.Add(2 * cronHorizon)
	}
	from := reaches(w.zone, next)
	if w.byClock {
		return opening{span{from, reaches(w.zone, next.Add(w.length))}, next}
	}
	return opening{span{from, from.Add(w.length)}, next}
}

// current returns the first opening that has not closed by now.
func (w window) current(now time.Time) opening {
	_, offset := now.In(w.zone).Zone()
	o := w.after(now.UTC().Add(time.Duration(offset)*time.Second - w.length - maxClockChange))
	for !o.to.After(now) {
		o = w.after(o.reading)
	}
	return o
}

func parseWindow(w events.Window) (parsed window, err error) {
	switch {
	case w.Cron == "" && w.Duration == 0:
		parsed, err = parseHours(w)
	case w.Start+w.End != "" || len(w.Days) > 0:
		err = errors.New("give either cron and duration, or days, start and end")
	default:
		parsed, err = parseCron(w.Cron, time.Duration(w.Duration))
	}
	if err == nil {
		parsed.zone, err = parseZone(w.TimeZone)
	}
	return parsed, err
}

func parseCron(text string, length time.Duration) (window, error) {
	fields := strings.Fields(strings.ToUpper(text))
	restricts := func(field string) bool { return field != "*" && field != "?" }
	switch {
	case len(fields) != 5 || strings.Contains(text, "="):
		return window{}, fmt.Errorf(`cron %.60q must have five fields, like "0 22 * * SAT", with its zone in timeZone`, text)
	case restricts(fields[2]) && restricts(fields[4]):
		return window{}, fmt.Errorf("cron %.60q has both a day of the month and a day of the week, on which crons disagree: "+
			`write "TUE#2" for the second Tuesday, or give two windows to have both kinds of day`, text)
	case length < time.Minute || length > maxDuration:
		return window{}, errors.New("give cron a duration from 1m to 744h, for which the window stays open")
	}
	schedule, err := cronParser.Parse(strings.Join(fields, " "))
	if err != nil {
		return window{}, fmt.Errorf(`cron %.60q: %w: write it like "30 22 * * MON-FRI", "0 2 * * FRI#L" or "0 2 L * *"`, text, err)
	}
	if schedule.Next(time.Unix(0, 0).UTC()).IsZero() {
		return window{}, fmt.Errorf("cron %.60q names a date that never comes", text)
	}
	return window{schedule: schedule, length: length, horizon: cronHorizon}, nil
}

func parseHours(w events.Window) (parsed window, err error) {
	if strings.TrimSpace(w.Start) == "24:00" {
		return window{}, errors.New(`a window cannot start at "24:00": write "00:00", and the day after`)
	}
	start, startErr := timeOfDay(w.Start)
	end, endErr := timeOfDay(w.End)
	if err := cmp.Or(startErr, endErr); err != nil {
		return window{}, err
	}
	if !end.After(start) {
		end = end.Add(day)
	}
	parsed = window{length: end.Sub(start), byClock: true, horizon: weeklyHorizon}
	var days []string
	for _, name := range w.Days {
		field, err := cronDay(name)
		if err != nil {
			return window{}, err
		}
		if days = append(days, field); strings.Contains(field, "#") {
			parsed.horizon = monthlyHorizon
		}
	}
	slices.Sort(days)
	field := cmp.Or(strings.Join(slices.Compact(days), ","), "*")
	parsed.schedule, err = cronParser.Parse(fmt.Sprintf("%d %d * * %s", start.Minute(), start.Hour(), field))
	return parsed, err
}

func timeOfDay(text string) (time.Time, error) {
	t, err := time.Parse("15:04", strings.Replace(strings.TrimSpace(text), "24:00", "00:00", 1))
	if err != nil {
		return t, fmt.Errorf("%q is not a time of day: write it like \"22:30\"", text)
	}
	return t, nil
}

// weeksOfMonth maps the word before a day's name to cron's form of it.
var weeksOfMonth = map[string]string{
	"first": "#1", "second": "#2", "third": "#3", "fourth": "#4", "last": "#L", "1st": "#1", "2nd": "#2", "3rd": "#3", "4th": "#4",
}

// cronDay turns "Sat" or "second Tuesday" into a day of the week as cron writes it.
func cronDay(name string) (string, error) {
	words, week := strings.Fields(strings.ToLower(name)), ""
	if len(words) > 1 && weeksOfMonth[words[0]] != "" {
		words, week = words[1:], weeksOfMonth[words[0]]
	}
	for weekday := time.Sunday; weekday <= time.Saturday; weekday++ {
		if len(words) == 1 && len(words[0]) >= 3 && strings.HasPrefix(strings.ToLower(weekday.String()), words[0]) {
			return fmt.Sprintf("%d%s", weekday, week), nil
		}
	}
	return "", fmt.Errorf("%q is not a day: list each one, like [Sat, Sun] or [second Tuesday, last Friday]", name)
}
