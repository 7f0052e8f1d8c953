package shortage

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"
)

// rangeLife is how long a reading of the kernel's settings is used.
const rangeLife = time.Second

// span is the ports from low to high.
type span struct{ low, high int }

// Range is the ports from which the kernel gives out source ports. The zero value is
// ready for use, by one goroutine.
type Range struct {
	span
	reserved []span
	readAt   time.Time
}

// refresh keeps the last reading if there is no descriptor for a new one. Both
// settings hold for IPv6 too.
func (r *Range) refresh() {
	if time.Since(r.readAt) < rangeLife {
		return
	}
	r.readAt = time.Now()
	if r.low == 0 {
		r.span = span{32768, 60999} // the default of Linux
	}
	if text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range"); err == nil {
		_, _ = fmt.Sscan(string(text), &r.low, &r.high) // the kernel writes two numbers
	}
	if text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_reserved_ports"); err == nil {
		r.reserved = parseSpans(string(text))
	}
}

// parseSpans reads a list such as "80,8000-8999".
func parseSpans(text string) (spans []span) {
	for word := range strings.SplitSeq(text, ",") {
		var s span
		if n, _ := fmt.Sscanf(word, "%d-%d", &s.low, &s.high); n > 0 { // a single port has no second number
			spans = append(spans, span{s.low, max(s.low, s.high)})
		}
	}
	return spans
}

// Size is how many source ports there are.
func (r *Range) Size() int {
	r.refresh()
	size := r.high - r.low + 1
	for _, s := range r.reserved {
		size -= max(0, min(s.high, r.high)-max(s.low, r.low)+1)
	}
	return size
}

// secondChoice reports whether the kernel gives this port to a connect only when half
// of the range is taken. It tries those at an even distance from the lowest first.
func (r *Range) secondChoice(port uint16) bool {
	r.refresh()
	return (int(port)-r.low)%2 != 0
}

// draw returns a random port whose distance from the lowest leaves one of the
// remainders when it is divided by four. It reports false if that cannot be used.
func (r *Range) draw(remainders ...int) (uint16, bool) {
	r.refresh()
	port := r.low + 4*rand.N((r.high-r.low)/4+1) + remainders[rand.N(len(remainders))]
	reserved := slices.ContainsFunc(r.reserved, func(s span) bool { return s.low <= port && port <= s.high })
	return uint16(port), port <= r.high && !reserved
}
