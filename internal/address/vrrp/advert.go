package vrrp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"drover/internal/socket"
)

const (
	protocol   = 112
	typeAdvert = 1
	headerSize = 8
	checksumAt = 6
	authSize   = 8 // version 2 has these bytes even with no password
	// centisecond is version 3's unit of time; version 2 counts seconds.
	centisecond = 10 * time.Millisecond

	authNone     = 0
	authPassword = 1 // of RFC 2338; RFC 3768 dropped it and keepalived kept it

	priorityResign = 0
)

// advert is VRRP's one message (RFC 3768 section 5, RFC 9568 section 5).
type advert struct {
	version  uint8
	id       uint8
	priority uint8
	interval time.Duration
	addrs    []netip.Addr // of one family; at most 255
	auth     auth         // version 2 only
}

type auth struct {
	kind uint8
	data [authSize]byte
}

func passwordAuth(password string) (a auth) {
	if password != "" {
		a.kind = authPassword
		copy(a.data[:], password)
	}
	return a
}

// route is the part of the IP header that a checksum may cover.
type route struct{ from, to netip.Addr }

// encode writes the advert. RFC 5798 left open whether version 3 over IPv4 has
// a pseudo-header in its checksum: keepalived says yes, and RFC 9568 says no,
// which plain selects.
func (a advert) encode(r route, plain bool) []byte {
	b := []byte{a.version<<4 | typeAdvert, a.id, a.priority, uint8(len(a.addrs)), 0, 0, 0, 0}
	for _, addr := range a.addrs {
		b = append(b, addr.AsSlice()...)
	}
	if a.version == 2 {
		b[4], b[5] = a.auth.kind, uint8(a.interval/time.Second)
		b = append(b, a.auth.data[:]...)
	} else {
		binary.BigEndian.PutUint16(b[4:], uint16(a.interval/centisecond))
	}
	sum := socket.Checksum(b)
	if a.version == 3 && (r.from.Is6() || !plain) {
		sum = r.checksum(b)
	}
	binary.BigEndian.PutUint16(b[checksumAt:], sum)
	return b
}

var errChecksum = errors.New("a wrong checksum")

// decode reads an advert, with either form of checksum. With errChecksum it
// still returns the router ID.
func decode(b []byte, r route) (advert, error) {
	if len(b) < headerSize || b[0]&0x0f != typeAdvert {
		return advert{}, errors.New("not an advert")
	}
	a := advert{version: b[0] >> 4, id: b[1], priority: b[2]}
	width := r.from.BitLen() / 8
	end := headerSize + int(b[3])*width
	var sound bool
	switch {
	case a.version == 2 && r.from.Is4() && len(b) >= end+authSize:
		a.interval, a.auth.kind = time.Duration(b[5])*time.Second, b[4]
		if a.auth.kind != authNone { // RFC 3768 5.3.6.1: otherwise ignored
			copy(a.auth.data[:], b[end:])
		}
		sound = socket.Checksum(b) == 0
	case a.version == 3 && len(b) >= end:
		a.interval = time.Duration(binary.BigEndian.Uint16(b[4:])&0x0fff) * centisecond
		sound = r.checksum(b) == 0 || r.from.Is4() && socket.Checksum(b) == 0
	default:
		return advert{}, fmt.Errorf("not a whole advert of version %d", a.version)
	}
	if !sound {
		return advert{id: a.id}, errChecksum
	}
	if end == headerSize || a.interval == 0 { // RFC 9568 5.2.5
		return advert{}, errors.New("an advert with no address or no interval")
	}
	for raw := range slices.Chunk(b[headerSize:end], width) {
		addr, _ := netip.AddrFromSlice(raw)
		a.addrs = append(a.addrs, addr)
	}
	return a, nil
}

// checksum covers a pseudo-header and b. The layouts for IPv4 and IPv6 differ
// only in zeros and in the order of their words, which a sum does not see.
func (r route) checksum(b []byte) uint16 {
	pseudo := binary.BigEndian.AppendUint16([]byte{0, protocol}, uint16(len(b)))
	return socket.Checksum(slices.Concat(r.from.AsSlice(), r.to.AsSlice(), pseudo, b))
}
