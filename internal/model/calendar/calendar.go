// Package calendar says when maintenance windows are open, and parses the times that users type.
//
// A reading is what a zone's clocks show, held as a time in UTC. Windows are worked out in readings, which have no daylight saving.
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

const (
	day = 24 * time.Hour
	// maxOpenings bounds a search among windows that open all the time and are all too short. It is a fortnight of minutes.
	maxOpenings = 14 * 24 * 60
)

// Calendar is a set of windows and freezes. With no window, it is open outside its freezes.
type Calendar struct {
	windows []window
	freezes []freeze
	// horizon is how far ahead every window has opened at least once.
	horizon time.Duration
}

type span struct{ from, to time.Time }

// New checks the windows and the freezes.
func New(windows []events.Window, freezes []events.Freeze) (c Calendar, err error) {
	for at, w := range windows {
		parsed, err := parseWindow(w)
		if err != nil {
			return Calendar{}, fmt.Errorf("window %d: %w", at+1, err)
		}
		c.windows, c.horizon = append(c.windows, parsed), max(c.horizon, parsed.horizon)
	}
	for at, f := range freezes {
		parsed, err := parseFreeze(f)
		if err != nil {
			return Calendar{}, fmt.Errorf("freeze %d: %w", at+1, err)
		}
		c.freezes = append(c.freezes, parsed)
	}
	return c, nil
}

// AlwaysOpen reports whether there is neither a window nor a freeze.
func (c Calendar) AlwaysOpen() bool { return len(c.windows)+len(c.freezes) == 0 }

// Next returns the first moment, from now on, at which work of some length can start and finish, with no window closing on it
// and no freeze beginning. It returns the zero time if no window is that long. It also names the last freeze that put the start off.
func (c Calendar) Next(now time.Time, length time.Duration) (start time.Time, after string) {
	for start = c.nextInWindow(now, length); !start.IsZero(); {
		at := slices.IndexFunc(c.freezes, func(f freeze) bool { return f.interrupts(start, length) })
		if at < 0 {
			break
		}
		start, after = c.nextInWindow(c.freezes[at].to, length), c.freezes[at].name
	}
	return start, after
}

// Over names the freezes that have ended, as one does whose year is mistyped.
func (c Calendar) Over(now time.Time) (names []string) {
	for _, f := range c.freezes {
		if !f.to.After(now) {
			names = append(names, f.name)
		}
	}
	return names
}

// nextInWindow goes through the openings of all windows in order. Windows that touch are one.
func (c Calendar) nextInWindow(now time.Time, length time.Duration) time.Time {
	if len(c.windows) == 0 {
		return now
	}
	upcoming := make([]opening, len(c.windows))
	for at, w := range c.windows {
		upcoming[at] = w.current(now)
	}
	open := span{now, now}
	for range maxOpenings {
		first := earliest(upcoming)
		next := upcoming[first]
		if next.from.Sub(now) > c.horizon {
			break
		}
		if next.from.After(open.to) {
			open = next.span
		} else if next.to.After(open.to) {
			open.to = next.to
		}
		if open.from.Before(open.to) && !open.from.Add(length).After(open.to) {
			return open.from.UTC()
		}
		upcoming[first] = c.windows[first].after(next.reading)
	}
	return time.Time{}
}

func earliest(openings []opening) (first int) {
	for at, o := range openings {
		if o.from.Before(openings[first].from) {
			first = at
		}
	}
	return first
}

// parseZone refuses "Local" and "", which would mean whatever zone the orchestrator happens to run in.
func parseZone(name string) (*time.Location, error) {
	typed := strings.TrimSpace(name)
	if typed == "" {
		return nil, errors.New("timeZone is required: give an IANA name, such as UTC or Europe/Paris")
	}
	zone, err := time.LoadLocation(typed)
	if err != nil || zone == time.Local {
		return nil, fmt.Errorf("timeZone %q is not known: use an IANA name, in its own letter case, such as UTC or Europe/Paris", name)
	}
	return zone, nil
}

// reaches returns the first moment at which a zone's clocks show a reading, or jump past it.
// time.Date alone picks either side of a change of the clocks, depending on the zone.
func reaches(zone *time.Location, reading time.Time) time.Time {
	earlier := reading.Add(-day).In(zone)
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
