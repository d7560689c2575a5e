// Package simclock keeps what is to happen on a virtual clock.
package simclock

import (
	"container/heap"
	"time"
)

// Queue hands out things to do by time, and at one time in the order in which they were added. The zero value is empty.
type Queue struct {
	appointments appointments
	added        int
}

// Add puts something on the agenda.
func (a *Queue) Add(at time.Time, do func()) {
	a.added++
	heap.Push(&a.appointments, appointment{at, a.added, do})
}

// First returns when the next thing is due, or the zero time if nothing is.
func (a *Queue) First() time.Time {
	if len(a.appointments) == 0 {
		return time.Time{}
	}
	return a.appointments[0].at
}

// Next takes the next thing off the agenda, which must not be empty.
func (a *Queue) Next() (time.Time, func()) {
	next := heap.Pop(&a.appointments).(appointment)
	return next.at, next.do
}

type appointment struct {
	at    time.Time
	order int
	do    func()
}

type appointments []appointment

func (a appointments) Len() int      { return len(a) }
func (a appointments) Swap(i, j int) { a[i], a[j] = a[j], a[i] }

func (a appointments) Less(i, j int) bool {
	return a[i].at.Before(a[j].at) || (a[i].at.Equal(a[j].at) && a[i].order < a[j].order)
}

func (a *appointments) Push(item any) { *a = append(*a, item.(appointment)) }

func (a *appointments) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}
