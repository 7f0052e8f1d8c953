package config

import (
	"strconv"
	"strings"
	"time"

	"drover/internal/escape"
)

// Store says where the embedded etcd runs and how it is looked after.
type Store struct {
	Where        Selector
	ReplaceAfter time.Duration // how long a voter may be down before a spare takes its vote
	Quota        int64         // of the database, in bytes
	Snapshots    Snapshots
}

// Snapshots is the schedule of the store's snapshots.
type Snapshots struct {
	Every time.Duration
	Keep  int // 0: none are made
}

// Store is the TCP port on which the nodes' stores talk to each other.
func (p Ports) Store() uint16 { return uint16(p) + 3 }

// Gateway is the TCP port of the store's outside clients.
func (p Ports) Gateway() uint16 { return uint16(p) + 4 }

func (d *decoder) store(v value) {
	f := v.optional().fields("a map such as {where: {role: control}}")
	s := &d.cfg.Store
	s.Where = f.get("where").selector()
	s.ReplaceAfter = f.get("replace_after").duration(time.Minute, time.Second, 30*day)
	s.Quota = f.get("quota").size(2<<30, 16<<20, 8<<30)
	snapshots := f.get("snapshots").optional().fields("a map such as {every: 6h, keep: 8}")
	s.Snapshots.Every = snapshots.get("every").duration(6*time.Hour, time.Second, 30*day)
	s.Snapshots.Keep = snapshots.get("keep").integer(8, 0, 1000)
	snapshots.done()
	f.done()
}

// size reads a whole number of MiB or GiB. low is in whole MiB and high in GiB.
func (v value) size(fallback, low, high int64) int64 {
	const want = "a size such as 512MiB or 2GiB"
	text, ok := v.scalar(want)
	if !ok {
		return fallback
	}
	digits := strings.TrimRight(text, "GMiB ")
	count, err := strconv.ParseUint(digits, 10, 31)
	unit := map[string]int64{"MiB": 1 << 20, "GiB": 1 << 30}[strings.TrimSpace(text[len(digits):])]
	switch size := int64(count) * unit; {
	case err != nil || unit == 0:
		v.mismatch(want)
	case size < low || size > high:
		v.errorf("%s is not between %dMiB and %dGiB", escape.Quote(text), low>>20, high>>30)
	default:
		return size
	}
	return fallback
}
