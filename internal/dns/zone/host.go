package zone

import (
	"strings"
	"unsafe"

	"github.com/miekg/dns"

	"drover/internal/config/zonefile"
)

// host is a name and its first address, which is all that most names of a large
// zone have. Such a zone does not fit the processor's cache, so an answer costs
// as much as the number of places that it reads. Here they lie side by side.
type host struct {
	name   [44]byte
	ip     [4]byte
	sets   [1][]dns.RR
	set    [1]dns.RR
	record dns.A
}

// insertHost is insert for the first record of a name, or else returns false.
func (z *Zone) insertHost(a *dns.A) bool {
	name, ip := a.Hdr.Name, a.A.To4()
	if _, exists := z.written[name]; exists || ip == nil || len(name) > len(host{}.name) || name != strings.ToLower(name) {
		return false
	}
	h := &host{ip: [4]byte(ip), record: *a}
	name = unsafe.String(&h.name[0], copy(h.name[:], name))
	h.record.Hdr.Name, h.record.A = name, h.ip[:]
	h.set[0], h.sets[0] = &h.record, h.set[:]
	z.written[name] = h.sets[:]
	z.fill(z.written, zonefile.Parent(name))
	return true
}
