// Package calendar says when maintenance windows are open, and parses the times that users type.
package calendar

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // a container has no zone files

	"github.com/refit-k8s/refit/events"
)

// Calendar is a set of weekly windows. An empty one is always open.
type Calendar []window

type window struct {
	days       [7]bool
	start, end time.Time // only the time of day
	zone       *time.Location
}

// New checks the windows.
func New(windows []events.Window) (Calendar, error) {
	var c Calendar
	for at, w := range windows {
		parsed, err := parse(w)
		if err != nil {
			return nil, fmt.Errorf("window %d: %w", at+1, err)
		}
		c = append(c, parsed)
	}
	return c, nil
}

func parse(w events.Window) (parsed window, err error) {
	// "Local" and "" would mean whatever zone the orchestrator happens to run in.
	zone := strings.TrimSpace(w.TimeZone)
	if parsed.zone, err = time.LoadLocation(zone); err != nil || zone == "" || parsed.zone == time.Local {
		return window{}, fmt.Errorf("timeZone %q is not known: use an IANA name, in its own letter case, such as UTC or Europe/Paris",
			w.TimeZone)
	}
	if strings.TrimSpace(w.Start) == "24:00" {
		return window{}, errors.New(`a window cannot start at "24:00": write "00:00", and the day after`)
	}
	if parsed.start, err = timeOfDay(w.Start); err != nil {
		return window{}, err
	}
	if parsed.end, err = timeOfDay(w.End); err != nil {
		return window{}, err
	}
	for _, name := range w.Days {
		day, err := weekday(name)
		if err != nil {
			return window{}, err
		}
		parsed.days[day] = true
	}
	if len(w.Days) == 0 {
		parsed.days = [7]bool{true, true, true, true, true, true, true}
	}
	return parsed, nil
}

func timeOfDay(text string) (time.Time, error) {
	t, err := time.Parse("15:04", strings.Replace(strings.TrimSpace(text), "24:00", "00:00", 1))
	if err != nil {
		return t, fmt.Errorf("%q is not a time of day: write it like \"22:30\"", text)
	}
	return t, nil
}

func weekday(name string) (time.Weekday, error) {
	typed := strings.ToLower(strings.TrimSpace(name))
	for day := time.Sunday; day <= time.Saturday; day++ {
		if len(typed) >= 3 && strings.HasPrefix(strings.ToLower(day.String()), typed) {
			return day, nil
		}
	}
	return 0, fmt.Errorf("%q is not a day: list each one, like [Sat, Sun]", name)
}

type span struct{ from, to time.Time }

// Next returns the first moment, from now on, at which work of some length can start and
// finish with no window closing on it. It returns the zero time if no window is that long.
func (c Calendar) Next(now time.Time, length time.Duration) time.Time {
	if len(c) == 0 {
		return now
	}
	var open span
	for _, s := range c.spans(now) {
		if s.from.After(open.to) {
			open = s
		} else if s.to.After(open.to) {
			open.to = s.to // windows that touch are one
		}
		start := open.from
		if start.Before(now) {
			start = now
		}
		if start.Before(open.to) && !start.Add(length).After(open.to) {
			return start.UTC()
		}
	}
	return time.Time{}
}

// spans lists the windows from yesterday to a fortnight ahead, by the wall clocks of their zones.
func (c Calendar) spans(now time.Time) []span {
	var spans []span
	for _, w := range c {
		year, month, today := now.In(w.zone).Date()
		for day := today - 1; day <= today+14; day++ {
			if !w.days[time.Date(year, month, day, 12, 0, 0, 0, w.zone).Weekday()] {
				continue
			}
			last := day
			if !w.end.After(w.start) {
				last++
			}
			spans = append(spans, span{
				w.reaches(time.Date(year, month, day, w.start.Hour(), w.start.Minute(), 0, 0, time.UTC)),
				w.reaches(time.Date(year, month, last, w.end.Hour(), w.end.Minute(), 0, 0, time.UTC)),
			})
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return a.from.Compare(b.from) })
	return spans
}

// reaches returns the first moment at which the zone's clocks show a reading, given as UTC, or jump past it.
// time.Date alone picks either side of a change of the clocks, depending on the zone.
func (w window) reaches(reading time.Time) time.Time {
	earlier := reading.Add(-24 * time.Hour).In(w.zone)
	_, offset := earlier.Zone()
	at := reading.Add(-time.Duration(offset) * time.Second)
	_, change := earlier.ZoneBounds()
	if change.IsZero() || at.Before(change) {
		return at
	}
	_, offset = change.Zone()
	if at = reading.Add(-time.Duration(offset) * time.Second); at.Before(change) {
		return change
	}
	return at
}
