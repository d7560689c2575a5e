package simulator

import (
	"container/heap"
	"strconv"
	"time"
)

// Clock is virtual time, and the functions that are scheduled on it. Those due at the same time run in the order of their scheduling.
type Clock struct {
	Now            time.Time
	timers         timers
	scheduled, ids int
}

func (c *Clock) At(at time.Time, do func()) {
	c.scheduled++
	heap.Push(&c.timers, timer{at, c.scheduled, do})
}

// After schedules a function relative to Now.
func (c *Clock) After(d time.Duration, do func()) { c.At(c.Now.Add(d), do) }

// Next returns when the next function is due, or the zero time if none is scheduled.
func (c *Clock) Next() time.Time {
	if len(c.timers) == 0 {
		return time.Time{}
	}
	return c.timers[0].at
}

// Step moves Now to the next function, and runs it. One must be scheduled.
func (c *Clock) Step() {
	next := heap.Pop(&c.timers).(timer)
	c.Now = next.at
	next.do()
}

// NewID stands in for a UUID. It ends in zeros, which a core overwrites to derive the ids of its decisions.
func (c *Clock) NewID() string {
	c.ids++
	return strconv.Itoa(c.ids) + "-00000"
}

type timer struct {
	at    time.Time
	order int
	do    func()
}

type timers []timer

func (t timers) Len() int       { return len(t) }
func (t timers) Swap(i, j int)  { t[i], t[j] = t[j], t[i] }
func (t *timers) Push(item any) { *t = append(*t, item.(timer)) }

func (t timers) Less(i, j int) bool {
	return t[i].at.Before(t[j].at) || (t[i].at.Equal(t[j].at) && t[i].order < t[j].order)
}

func (t *timers) Pop() any {
	last := (*t)[len(*t)-1]
	*t = (*t)[:len(*t)-1]
	return last
}
