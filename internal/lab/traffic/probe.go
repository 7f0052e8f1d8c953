package traffic

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// maxWaiting bounds a probe's unanswered connections, each of which holds a
// thread while it connects. At the bound the probe skips turns.
const maxWaiting = 1000

// Probe opens a fresh connection at a steady pace, whatever became of the last.
type Probe struct {
	stop    func()
	running sync.WaitGroup

	mu     sync.Mutex
	report Report
}

// Report is what a probe went through.
type Report struct {
	Start, End time.Time
	Answers    []Answer // in order of arrival
	Failures   []error
}

// Probe starts a probe. Stop it, or it keeps every answer for ever.
func (c Client) Probe(every time.Duration) *Probe {
	stopped := make(chan struct{})
	p := &Probe{report: Report{Start: time.Now()}}
	p.stop = sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.report.End = time.Now()
		close(stopped)
	})
	p.running.Go(func() {
		waiting := make(chan struct{}, maxWaiting)
		for tick := time.Tick(every); ; {
			select {
			case waiting <- struct{}{}:
				p.running.Go(func() { p.record(c.Get()); <-waiting })
			default:
			}
			select {
			case <-tick:
			case <-stopped:
				return
			}
		}
	})
	return p
}

func (p *Probe) record(answer Answer, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		p.report.Failures = append(p.report.Failures, fmt.Errorf("at %s: %w", time.Now().Format(time.StampMilli), err))
		return
	}
	answer.Time = time.Now() // under the lock, to keep the order
	p.report.Answers = append(p.report.Answers, answer)
}

// Report is what the probe has gone through so far.
func (p *Probe) Report() Report {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.report
	r.Answers, r.Failures = slices.Clip(r.Answers), slices.Clip(r.Failures)
	if r.End.IsZero() {
		r.End = time.Now()
	}
	return r
}

// Stop opens no more connections, and reports once the open ones have ended.
func (p *Probe) Stop() Report {
	p.stop()
	p.running.Wait()
	return p.Report()
}

// Tried is the number of connections that have ended, well or not.
func (r Report) Tried() int { return len(r.Answers) + len(r.Failures) }

// Between lists the answers that arrived from start on and before end.
func (r Report) Between(start, end time.Time) []Answer {
	index := func(t time.Time) int {
		i, _ := slices.BinarySearchFunc(r.Answers, t, func(a Answer, t time.Time) int { return a.Time.Compare(t) })
		return i
	}
	return r.Answers[index(start):index(end)]
}

// Gap is the longest time without an answer, the start and the end included.
func (r Report) Gap() time.Duration {
	gap, last := time.Duration(0), r.Start
	for _, a := range r.Between(r.Start, r.End) {
		gap, last = max(gap, a.Time.Sub(last)), a.Time
	}
	return max(gap, r.End.Sub(last))
}
