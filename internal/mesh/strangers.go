package mesh

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"drover/internal/disk"
	"drover/internal/notice"
)

const (
	// maxStrangers bounds the memory and the warnings that forged sources cause.
	maxStrangers  = 16
	strangerLasts = time.Minute
)

// strangers are the drovers nearby that are not of this cluster.
type strangers map[netip.Addr]stranger

type stranger struct {
	code notice.Code
	seen time.Time
}

// note records why the drover at addr was refused, and reports whether that is
// news. Errors that point to no drover are dropped.
func (s strangers) note(addr netip.Addr, why error, now time.Time) bool {
	var code notice.Code
	switch {
	case errors.Is(why, errOtherCluster):
		code = notice.OtherCluster
	case errors.Is(why, errWrongSecret):
		code = notice.WrongSecret
	case errors.Is(why, disk.ErrNewer):
		code = notice.NewerProtocol
	default:
		return false
	}
	known, isKnown := s[addr]
	if isKnown && known.code != code || !isKnown && len(s) >= maxStrangers {
		return false
	}
	s[addr] = stranger{code, now}
	return !isKnown
}

// warnings drops the strangers that have gone, and reports the others, except
// at the address of a live member: that one is mended, or was forged.
func (s strangers) warnings(members []Member, now time.Time) notice.Warnings {
	maps.DeleteFunc(s, func(_ netip.Addr, st stranger) bool { return now.Sub(st.seen) > strangerLasts })
	var warnings notice.Warnings
	for _, addr := range slices.SortedFunc(maps.Keys(s), netip.Addr.Compare) {
		if aliveAt(members, addr) {
			continue
		}
		why := "has this cluster's name but another secret; give the node that is out of step the cluster's secret, and first move its data folder aside if it never was a member"
		switch s[addr].code {
		case notice.OtherCluster:
			why = "belongs to a cluster of another name; if both are meant to run here, give them different ports"
		case notice.NewerProtocol:
			why = "speaks a newer protocol; upgrade this node"
		}
		warnings.Add(s[addr].code, "ignoring the drover at %s, which %s", addr, why)
	}
	return warnings
}

func (m *Mesh) refused(from netip.Addr, why error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if now := time.Now(); m.strangers.note(from, why, now) {
		m.refresh(now)
	}
}
