package config

import (
	"math"
	"strconv"
	"strings"
)

// Limit names one of the kernel's limits on a process, as ulimit and the container engines do.
type Limit string

// The limits that a service can set.
const (
	LimitFiles        Limit = "nofile"
	LimitProcesses    Limit = "nproc"
	LimitLockedMemory Limit = "memlock"
	LimitStack        Limit = "stack"
	LimitCore         Limit = "core"
)

// ProcessLimits are counts or bytes. Each is both the soft and the hard limit.
type ProcessLimits map[Limit]int64

// Unlimited is no limit.
const Unlimited = math.MaxInt64

// FormatLimit writes an amount as the config takes it.
func FormatLimit(amount int64) string {
	if amount == Unlimited {
		return "unlimited"
	}
	return strconv.FormatInt(amount, 10)
}

func (v value) processLimits() (limits ProcessLimits) {
	f := v.optional().fields("a map such as {nofile: 65535, memlock: unlimited}")
	read := func(at value, amount func(value) int64) {
		if !at.given() {
			return
		}
		if limits == nil {
			limits = ProcessLimits{}
		}
		limits[Limit(at.key)] = amount(at)
	}
	// A replica's guard lives under the same limits, hence the least amounts.
	read(f.get("nofile"), func(at value) int64 { return int64(at.integer(0, 64, 1<<30)) }) // Linux has no unlimited one
	read(f.get("nproc"), func(at value) int64 {
		if at.isWord("unlimited") {
			return Unlimited
		}
		return int64(at.integer(0, 16, 1<<30))
	})
	read(f.get("memlock"), func(at value) int64 { return at.byteLimit(0) })
	read(f.get("stack"), func(at value) int64 { return at.byteLimit(1 << 20) })
	read(f.get("core"), func(at value) int64 { return at.byteLimit(0) })
	f.done()
	return limits
}

// byteLimit takes no bare number but 0: ulimit would mean KiB by it, and Docker bytes.
func (v value) byteLimit(low int64) int64 {
	switch {
	case v.isWord("unlimited"):
		return Unlimited
	case low == 0 && v.isWord("0"):
		return 0
	case v.is(scalarNode) && !strings.HasSuffix(strings.TrimSpace(v.node.text), "iB"):
		v.sighted(func(s *sightings) { s.text = true })
		v.mismatch("unlimited, or a size such as 64MiB or 2GiB")
		return 0
	}
	return v.size(0, low, 1<<50)
}
