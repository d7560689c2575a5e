package calendar

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
)

const maxFreezeName = 200

type freeze struct {
	span
	// name is how a message refers to it.
	name string
}

// interrupts reports whether work would be in progress at any moment of the freeze.
func (f freeze) interrupts(start time.Time, length time.Duration) bool {
	return start.Before(f.to) && (!start.Before(f.from) || start.Add(length).After(f.from))
}

func parseFreeze(f events.Freeze) (freeze, error) {
	zone, zoneErr := parseZone(f.TimeZone)
	from, _, fromErr := parseDate("from", f.From)
	to, wholeDay, toErr := parseDate("to", strings.TrimSuffix(strings.TrimSpace(f.To), " 24:00"))
	if wholeDay {
		to = to.Add(day)
	}
	switch err := cmp.Or(fromErr, toErr, zoneErr); {
	case err != nil:
		return freeze{}, err
	case !to.After(from):
		return freeze{}, fmt.Errorf("to (%s) must be later than from (%s): check the years", f.To, f.From)
	case len(f.Name) > maxFreezeName:
		return freeze{}, fmt.Errorf("its name is too long: keep it to %d bytes", maxFreezeName)
	}
	name := fmt.Sprintf("the freeze from %s to %s", strings.TrimSpace(f.From), strings.TrimSpace(f.To))
	if f.Name != "" {
		name = fmt.Sprintf("the freeze %q", f.Name)
	}
	return freeze{span{reaches(zone, from).UTC(), reaches(zone, to).UTC()}, name}, nil
}

// parseDate returns a reading, and whether it has no time of day.
func parseDate(key, text string) (reading time.Time, wholeDay bool, err error) {
	typed := strings.Replace(strings.ToUpper(strings.Join(strings.Fields(text), " ")), "T", " ", 1)
	for _, layout := range []string{time.DateOnly, "2006-01-02 15:04", time.DateTime} {
		if reading, err = time.Parse(layout, typed); err == nil {
			return reading, layout == time.DateOnly, nil
		}
	}
	return reading, false, fmt.Errorf(`%s is %.60q: write it like "2026-12-20" or "2026-12-20 18:00", with its zone in timeZone`, key, text)
}
