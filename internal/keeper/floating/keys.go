package floating

import (
	"encoding/binary"
	"hash/fnv"
	"net/netip"
	"slices"

	"drover/internal/config"
	"drover/internal/election"
)

// An address is known among the nodes by the key of one of its IPs, so that they
// agree on it while a new config reaches one after another. It starts with the
// lowest IP's key and keeps that. Only its holder changes it, when that IP has
// left the address, and the other nodes follow the holder.

func keyOf(ip netip.Addr) election.Key {
	if ip.Is4() {
		return election.Key(binary.BigEndian.Uint32(ip.AsSlice()))
	}
	hash := fnv.New32a()
	hash.Write(append(ip.AsSlice(), ip.Zone()...))
	return election.Key(hash.Sum32())
}

// continuesAs reports whether a, of the next config's addresses, is this one. If
// the address is split, that is the part with its key.
func (e *entry) continuesAs(a config.Address, all []config.Address) bool {
	hasKey := func(a config.Address) bool {
		return slices.ContainsFunc(a.IPs, func(ip netip.Addr) bool { return keyOf(ip) == e.key })
	}
	return hasKey(a) || e.SharesIP(a) && !slices.ContainsFunc(all, hasKey)
}

// setKeys puts first the IPs that nodes with the previous config know too.
func (e *entry) setKeys(next config.Address) {
	var known, added []election.Key
	for _, ip := range next.IPs {
		if slices.Contains(e.IPs, ip) {
			known = append(known, keyOf(ip))
		} else {
			added = append(added, keyOf(ip))
		}
	}
	e.keys = slices.Concat(known, added)
}

func (l *Loop) rekey(e *entry, key election.Key) {
	if l.engine.Rekey(e.key, key) {
		e.key, l.stale = key, true
	}
}

// followKeys takes the keys under which a heartbeat's sender holds addresses. Of
// two holders, the one with the higher key follows, and the election does the rest.
func (l *Loop) followKeys(claims []election.Claim) {
	for _, e := range l.entries {
		if len(e.keys) == 1 && e.keys[0] == e.key || slices.ContainsFunc(claims, func(c election.Claim) bool { return c.Key == e.key }) {
			continue
		}
		for _, c := range claims {
			if c.Role.InCharge() && slices.Contains(e.keys, c.Key) && (!e.view.Role.InCharge() || c.Key < e.key) {
				l.rekey(e, c.Key)
				break
			}
		}
	}
}
