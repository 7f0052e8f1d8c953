package zonefile

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"

	"drover/internal/escape"
)

var errNoType = errors.New("expected a record type such as A or CNAME")

// record reads what follows the owner: a TTL and a class in any order, both
// optional, then the type and the data.
func (r *reader) record(owner string, words []string, at Place) error {
	var (
		ttl    uint32
		stated bool
		err    error
	)
	for ; len(words) > 0; words = words[1:] {
		word := strings.ToUpper(words[0])
		if word == "CH" || word == "HS" || word == "CHAOS" {
			return fmt.Errorf("only the class IN is served, not %s", word)
		}
		if word[0] >= '0' && word[0] <= '9' && !stated && !strings.ContainsAny(word, ".:") {
			if ttl, err = parseTTL(words[0]); err != nil {
				return err
			}
			stated = true
		} else if word != "IN" && word != "CLASS1" {
			break
		}
	}
	if len(words) == 0 {
		return fmt.Errorf("%w, but the line ends", errNoType)
	}
	rr, err := parseData(words[0], words[1:], r.origin)
	if err != nil {
		return err
	}
	soa, isSOA := rr.(*dns.SOA)
	switch {
	case stated && !r.ttls.fixed:
		*r.ttls = ttls{value: ttl, known: true}
	case stated:
	case r.ttls.known:
		ttl = r.ttls.value
	case isSOA: // BIND's rule for files from before RFC 2308
		ttl = min(soa.Minttl, math.MaxInt32)
		*r.ttls = ttls{value: ttl, known: true, fixed: true}
	default:
		ttl = r.ttl
	}
	rr.Header().Name, rr.Header().Ttl = owner, ttl
	r.add(rr, at, !strings.HasSuffix(words[len(words)-1], "."))
	return nil
}

func parseData(typeName string, data []string, origin string) (dns.RR, error) {
	kind, ok := parseType(typeName)
	if !ok {
		return nil, fmt.Errorf("%w, not %s", errNoType, escape.Quote(typeName))
	}
	if rr := parseAddress(kind, data); rr != nil {
		return rr, nil
	}
	typeName = dns.Type(kind).String()
	// miekg/dns takes missing fields as zero.
	want := fieldsOf(kind)
	switch {
	case len(data) == 0:
		return nil, fmt.Errorf("this %s record has no data", typeName)
	case want == "" || data[0] == `\#` || len(data) == strings.Count(want, " ")+1:
	case slices.ContainsFunc(data, func(w string) bool { return w[0] == '#' || strings.HasPrefix(w, "//") }):
		return nil, errors.New("a comment in a zone file starts with a semicolon")
	default:
		return nil, fmt.Errorf("expected %s %s, not %s", typeName, want, escape.Quote(strings.Join(data, " ")))
	}
	parser := dns.NewZoneParser(strings.NewReader(". 0 IN "+typeName+" "+strings.Join(data, " ")+"\n"), origin, "")
	rr, ok := parser.Next()
	if !ok {
		why := "it is incomplete"
		if err := parser.Err(); err != nil {
			why, _, _ = strings.Cut(strings.TrimPrefix(err.Error(), "dns: "), `: "`)
		}
		if want != "" {
			why = "expected " + want
		}
		return nil, fmt.Errorf("%s is not valid in this %s record: %s", escape.Quote(strings.Join(data, " ")), typeName, why)
	}
	if want != "" && slices.Equal(data, []string{`\#`, "0"}) {
		return nil, fmt.Errorf("this %s record has no data", typeName)
	}
	return rr, nil
}

// parseAddress is a short cut for what large zones consist of. It returns nil for
// anything else.
func parseAddress(kind uint16, data []string) dns.RR {
	if kind != dns.TypeA && kind != dns.TypeAAAA || len(data) != 1 {
		return nil
	}
	header := dns.RR_Header{Rrtype: kind, Class: dns.ClassINET}
	switch ip, _ := netip.ParseAddr(data[0]); {
	case kind == dns.TypeA && ip.Is4():
		return &dns.A{Hdr: header, A: ip.AsSlice()}
	case kind == dns.TypeAAAA && ip.Is6() && ip.Zone() == "":
		return &dns.AAAA{Hdr: header, AAAA: ip.AsSlice()}
	}
	return nil
}

// parseType knows the types that can be in a zone (RFC 6895, 3.1).
func parseType(word string) (uint16, bool) {
	word = strings.ToUpper(word)
	kind := dns.StringToType[word]
	if digits, ok := strings.CutPrefix(word, "TYPE"); ok {
		if n, err := strconv.ParseUint(digits, 10, 16); err == nil {
			kind = uint16(n)
		}
	}
	return kind, kind != 0 && kind != dns.TypeOPT && (kind < 128 || kind > 255)
}

// fieldsOf names the words of the common types that have a fixed number.
func fieldsOf(kind uint16) string {
	switch kind {
	case dns.TypeA:
		return "IPV4-ADDRESS"
	case dns.TypeAAAA:
		return "IPV6-ADDRESS"
	case dns.TypeNS, dns.TypeCNAME, dns.TypeDNAME, dns.TypePTR:
		return "NAME"
	case dns.TypeMX:
		return "PREFERENCE NAME"
	case dns.TypeSRV:
		return "PRIORITY WEIGHT PORT NAME"
	case dns.TypeSOA:
		return "SERVER MAILBOX SERIAL REFRESH RETRY EXPIRE MINIMUM"
	}
	return ""
}

// parseTTL reads seconds, or numbers with units, such as 1h30m.
func parseTTL(word string) (uint32, error) {
	units := map[byte]uint64{'s': 1, 'm': 60, 'h': 3600, 'd': 86400, 'w': 604800}
	var total uint64
	for rest := strings.ToLower(word); rest != ""; {
		after := strings.TrimLeft(rest, "0123456789")
		n, err := strconv.ParseUint(rest[:len(rest)-len(after)], 10, 32)
		unit := uint64(1)
		if after != "" {
			unit, after = units[after[0]], after[1:]
		} else if len(rest) < len(word) {
			unit = 0 // 1h30 could mean minutes or seconds
		}
		total += n * unit
		if err != nil || unit == 0 || total > math.MaxInt32 {
			return 0, fmt.Errorf("expected a TTL such as 3600 or 1h, up to %d seconds, not %s", math.MaxInt32, escape.Quote(word))
		}
		rest = after
	}
	return uint32(total), nil
}
