package zonefile

import (
	"fmt"
	"strings"

	"github.com/miekg/dns"

	"drover/internal/escape"
)

// Name completes a name as written with an origin, and spells it as miekg/dns
// spells a name from the wire. That is ASCII, so lower case makes it a map key.
func Name(written, origin string) (string, error) {
	name := written
	switch {
	case written == "@":
		return origin, nil
	case !dns.IsFqdn(written):
		name = Child(written, origin)
	}
	var wire [256]byte
	end, err := dns.PackDomainName(name, wire[:], 0, nil, false)
	if err == nil {
		name, _, err = dns.UnpackDomainName(wire[:end], 0)
	}
	if err != nil || written == "" {
		return "", fmt.Errorf("%s is not a DNS name, which has labels of 1 to 63 bytes and 255 bytes in all", escape.Quote(written))
	}
	return name, nil
}

// Child puts labels in front of an absolute name.
func Child(labels, parent string) string {
	if parent == "." {
		return labels + "."
	}
	return labels + "." + parent
}

// Parent takes the first label off an absolute name. The root is its own parent.
func Parent(name string) string {
	if next, last := dns.NextLabel(name, 0); !last {
		return name[next:]
	}
	return "."
}

// Within reports whether name is apex or below it. Both are in lower case.
func Within(name, apex string) bool {
	if !strings.HasSuffix(name, apex) {
		return false
	}
	for len(name) > len(apex) {
		name = Parent(name)
	}
	return name == apex
}

// Target returns the host or alias that a record points to, or "".
func Target(rr dns.RR) string {
	switch rr := rr.(type) {
	case *dns.CNAME:
		return rr.Target
	case *dns.DNAME:
		return rr.Target
	case *dns.NS:
		return rr.Ns
	case *dns.MX:
		return rr.Mx
	case *dns.SRV:
		return rr.Target
	case *dns.PTR:
		return rr.Ptr
	}
	return ""
}
