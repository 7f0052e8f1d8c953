package vrrp

import (
	"encoding/hex"
	"errors"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"drover/internal/socket"
)

var ip = netip.MustParseAddr

type vector struct {
	name   string
	advert advert
	route  route
	plain  bool
	wire   string
}

func vectors() []vector {
	vip, multicast := []netip.Addr{ip("192.0.2.100")}, route{ip("192.0.2.1"), group(ipv4)}
	v3 := advert{3, 51, 100, time.Second, vip, auth{}}
	return []vector{
		{"v2", advert{2, 51, 100, time.Second, vip, auth{}}, multicast, false, "213364010001b865c00002640000000000000000"},
		{"v2 password", advert{2, 51, 100, time.Second, vip, passwordAuth("1111")}, multicast, false, "2133640101015503c00002643131313100000000"},
		{"v3 RFC 9568", v3, multicast, true, "313364010064a802c0000264"},
		{"v3 keepalived", v3, multicast, false, "3133640100640572c0000264"},
		{"v3 keepalived unicast", v3, route{ip("192.0.2.1"), ip("192.0.2.2")}, false, "3133640100642382c0000264"},
	}
}

func TestVectors(t *testing.T) {
	for _, v := range vectors() {
		wire := v.advert.encode(v.route, v.plain)
		if got := hex.EncodeToString(wire); got != v.wire {
			t.Errorf("%s: encoded as %s, want %s", v.name, got, v.wire)
		}
		if got, err := decode(wire, v.route); err != nil || !reflect.DeepEqual(got, v.advert) {
			t.Errorf("%s: decoded as %+v, %v", v.name, got, err)
		}
		for i := range wire {
			if _, err := decode(wire[:i], v.route); err == nil {
				t.Errorf("%s: accepted when cut to %d bytes", v.name, i)
			}
			wire[i] ^= 0x10
			if _, err := decode(wire, v.route); err == nil {
				t.Errorf("%s: accepted with byte %d changed", v.name, i)
			}
			wire[i] ^= 0x10
		}
	}
}

func TestIPv6ChecksumAlwaysCoversTheAddresses(t *testing.T) {
	a, r := advert{3, 51, 100, time.Second, []netip.Addr{vip6}, auth{}}, route{ip("fe80::1"), group(ipv6)}
	if _, err := decode(a.encode(r, true), r); err != nil {
		t.Error(err)
	}
	if _, err := decode(a.encode(r, true), route{ip("fe80::2"), r.to}); !errors.Is(err, errChecksum) {
		t.Errorf("from another source: %v", err)
	}
}

// FuzzPacket feeds a master any bytes. The checksum is mended, or the fuzzer
// would never get past it.
func FuzzPacket(f *testing.F) {
	for _, v := range vectors() {
		f.Add(v.advert.encode(v.route, v.plain), false)
	}
	f.Add(advert{3, 51, 200, time.Second, []netip.Addr{vip6}, auth{}}.encode(route{ip("fe80::1"), group(ipv6)}, false), true)
	f.Fuzz(func(t *testing.T, b []byte, inet6 bool) {
		_, _ = parseIPv4(b)
		r := route{ip("198.51.100.12"), group(ipv4)}
		if inet6 {
			r = route{ip("fe80::1"), group(ipv6)}
		}
		if b = append([]byte(nil), b...); len(b) >= headerSize {
			b[checksumAt], b[checksumAt+1] = 0, 0
			sum := socket.Checksum(b)
			if inet6 {
				sum = r.checksum(b)
			}
			b[checksumAt], b[checksumAt+1] = byte(sum>>8), byte(sum)
		}
		a, err := decode(b, r)
		if err == nil {
			if again, err := decode(a.encode(r, false), r); err != nil || !reflect.DeepEqual(a, again) {
				t.Fatalf("%+v became %+v, %v", a, again, err)
			}
		}
		s := newStory(t, 3, vip4, vip6)
		s.activate(true, s.now)
		s.receive(packet{r, onLinkHops, 0, b}, s.now)
		if !s.master && (err != nil || a.id != s.ID) {
			t.Fatalf("deposed by %x", b)
		}
	})
}
