package calendar

import (
	"fmt"
	"strings"
	"time"
)

// Span is a time as someone typed it: 14:05:00 is the whole of that second, as the times that Refit prints are.
type Span struct{ Start, End time.Time }

// After reads a time that follows another. A duration counts from that one, and a time of day is the next such.
func After(text string, from time.Time) (Span, error) {
	if d, err := time.ParseDuration(strings.ToLower(strings.TrimSpace(text))); err == nil {
		return Span{from.Add(d), from.Add(d + time.Millisecond)}, nil
	}
	span, dated, err := parseMoment(text, from)
	// A time of day less than an hour before from means just that, and not the same time on the next day.
	if !dated && from.Sub(span.End) > time.Hour {
		span = Span{span.Start.AddDate(0, 0, 1), span.End.AddDate(0, 0, 1)}
	}
	return span, err
}

// Before reads a time that has passed. A duration counts back from now, and a time of day is the latest such.
func Before(text string, now time.Time) (Span, error) {
	if d, err := time.ParseDuration(strings.ToLower(strings.TrimSpace(text))); err == nil {
		return Span{now.Add(-d.Abs()), now.Add(-d.Abs())}, nil
	}
	span, dated, err := parseMoment(text, now)
	if !dated && span.Start.After(now) {
		span = Span{span.Start.AddDate(0, 0, -1), span.End.AddDate(0, 0, -1)}
	}
	return span, err
}

// parseMoment reads a time in the local zone, unless it names another. With no date, it is on the given one's.
func parseMoment(text string, day time.Time) (span Span, dated bool, err error) {
	typed := strings.Replace(strings.ToUpper(strings.Join(strings.Fields(text), " ")), " UTC", "Z", 1)
	dated = strings.Contains(typed[:min(len(typed), len(time.DateOnly))], "-") && !strings.Contains(typed[:min(len(typed), 5)], ":")
	if !dated {
		typed = day.Local().Format(time.DateOnly) + " " + typed
	}
	for layout, grain := range map[string]time.Duration{"T15:04:05": time.Second, "T15:04": time.Minute, "": 24 * time.Hour} {
		for _, zone := range []string{"", "Z07:00"} {
			if t, err := time.ParseInLocation(time.DateOnly+layout+zone, strings.Replace(typed, " ", "T", 1), time.Local); err == nil {
				if strings.Contains(typed, ".") {
					grain = time.Millisecond
				}
				return Span{t, t.Add(grain)}, dated, nil
			}
		}
	}
	return Span{}, true, fmt.Errorf("%.60q is not a time: write it like 14:05:00, 2026-03-01 14:05:00, 2026-03-01T14:05:00Z or 90s", text)
}
