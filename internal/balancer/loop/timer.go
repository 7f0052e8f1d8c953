package loop

import (
	"container/heap"
	"time"
)

// Expirer is told when its timer runs out. It must not block.
type Expirer interface {
	Expire()
}

// Timer is meant to be a field of its owner, so that setting it allocates
// nothing. The zero value is not set.
type Timer struct {
	owner    Expirer
	when     time.Duration
	position int // in the heap, from 1; 0 while not set
}

// Schedule sets or moves a timer, so that owner expires in a later turn, once d
// has passed.
func (l *Loop) Schedule(t *Timer, d time.Duration, owner Expirer) {
	t.owner, t.when = owner, l.now+max(d, 1)
	if t.position == 0 {
		heap.Push(&l.timers, t)
	} else {
		heap.Fix(&l.timers, t.position-1)
	}
}

// Cancel stops a timer, if it is set.
func (l *Loop) Cancel(t *Timer) {
	if t.position != 0 {
		heap.Remove(&l.timers, t.position-1)
	}
}

func (l *Loop) expireTimers() {
	for len(l.timers) > 0 && l.timers[0].when <= l.now {
		t := l.timers[0]
		l.Cancel(t)
		t.owner.Expire()
	}
}

// millisToNextTimer is the timeout for epoll_wait: -1 if no timer is set.
func (l *Loop) millisToNextTimer() int {
	if len(l.timers) == 0 {
		return -1
	}
	wait := min(max(l.timers[0].when-l.now, 0), time.Hour)
	return int((wait + time.Millisecond - 1) / time.Millisecond)
}

// timerHeap is a heap.Interface with the earliest timer first.
type timerHeap []*Timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].when < h[j].when }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = i+1, j+1
}

func (h *timerHeap) Push(x any) {
	t := x.(*Timer)
	*h = append(*h, t)
	t.position = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	t.position = 0
	return t
}
