package loop

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// maxReserve is the most descriptors that are kept from connections, so that
// health checks, the self-check and reloads work under any load.
const maxReserve = 256

// descriptorLimit needs no count of open descriptors: the kernel gives out the
// lowest free number, so a high one shows that all below it are taken.
type descriptorLimit struct {
	ceiling  int
	staleAt  time.Duration // the limit can be changed from outside
	shortage func()
}

// Affordable reports whether a connection may keep a descriptor that was just
// opened, or whether it came out of the process's reserve.
func (l *Loop) Affordable(fd int) bool {
	d := &l.descriptors
	if l.now >= d.staleAt {
		d.ceiling, d.staleAt = math.MaxInt32, l.now+time.Second
		var limit unix.Rlimit
		if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && limit.Cur < math.MaxInt32 {
			d.ceiling = int(limit.Cur - min(limit.Cur/4, maxReserve))
		}
	}
	return fd < d.ceiling
}

// ReportShortage tells the loop's owner that a client was turned away, or left
// waiting, for lack of descriptors or kernel memory.
func (l *Loop) ReportShortage() { l.descriptors.shortage() }
