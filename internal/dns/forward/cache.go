package forward

import (
	"container/list"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// cacheSize bounds the cache, in bytes.
	cacheSize = 16 << 20
	// entryOverhead is about what an entry costs besides its name and message.
	entryOverhead = 256

	maxTTL         = 24 * 60 * 60
	maxNegativeTTL = 60 * 60

	// RFC 8767, 5
	staleFor     = 24 * time.Hour
	staleTTL     = 30
	staleRecheck = 30 * time.Second
)

// cache holds whole replies by their question, so no record of one reply can
// become the answer to another question. It drops the least recently used.
type cache struct {
	mu      sync.Mutex
	entries map[key]*list.Element
	order   list.List // of *entry, the most recently used first
	size    int
}

type entry struct {
	key     key
	packed  []byte
	stored  time.Time
	expires time.Time
	// recheck is the time until which it is served stale without asking again.
	recheck time.Time
}

func (e *entry) size() int { return len(e.key.Name) + len(e.packed) + entryOverhead }

func (c *cache) get(k key, now time.Time) (entry, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.entries[k]
	if element == nil {
		return entry{}, false
	}
	c.order.MoveToFront(element)
	e := element.Value.(*entry)
	return *e, now.Sub(e.expires) < staleFor
}

// put replaces what is known about k. A reply that may not be kept still
// displaces the one before it.
func (c *cache) put(e entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.entries[e.key]; old != nil {
		c.remove(old)
	}
	if !e.expires.After(e.stored) {
		return
	}
	if c.entries == nil {
		c.entries = map[key]*list.Element{}
	}
	c.entries[e.key] = c.order.PushFront(&e)
	for c.size += e.size(); c.size > cacheSize; {
		c.remove(c.order.Back())
	}
}

func (c *cache) remove(element *list.Element) {
	e := c.order.Remove(element).(*entry)
	delete(c.entries, e.key)
	c.size -= e.size()
}

// postpone notes that k could not be refreshed.
func (c *cache) postpone(k key, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if element := c.entries[k]; element != nil {
		element.Value.(*entry).recheck = now.Add(staleRecheck)
	}
}

// newEntry takes over a reply. It lasts as long as its shortest TTL; a denial
// lasts only if it has an SOA (RFC 2308, 5).
func newEntry(k key, reply *dns.Msg, now time.Time) (entry, error) {
	reply.Extra = slices.DeleteFunc(reply.Extra, func(rr dns.RR) bool {
		return rr.Header().Rrtype == dns.TypeOPT || rr.Header().Rrtype == dns.TypeTSIG
	})
	complete := reply.Rcode == dns.RcodeSuccess && len(reply.Answer) > 0
	for _, rr := range reply.Ns {
		if soa, ok := rr.(*dns.SOA); ok {
			soa.Hdr.Ttl, complete = min(soa.Hdr.Ttl, soa.Minttl, maxNegativeTTL), true
		}
	}
	shortest := uint32(maxTTL)
	eachHeader(reply, func(h *dns.RR_Header) {
		if h.Ttl > math.MaxInt32 { // RFC 2181, 8
			h.Ttl = 0
		}
		h.Ttl = min(h.Ttl, maxTTL)
		shortest = min(shortest, h.Ttl)
	})
	if !complete {
		shortest = 0
	}
	reply.Compress = true
	packed, err := reply.Pack()
	return entry{key: k, packed: slices.Clone(packed), stored: now, expires: now.Add(time.Duration(shortest) * time.Second)}, err
}

// result is a copy of the reply, with the TTLs that are left.
func (e *entry) result(now time.Time) Result {
	r := Result{Reply: new(dns.Msg), Stale: now.After(e.stored) && !now.Before(e.expires)}
	if err := r.Reply.Unpack(e.packed); err != nil {
		return Result{Err: err}
	}
	age := uint32(max(now.Sub(e.stored), 0) / time.Second)
	eachHeader(r.Reply, func(h *dns.RR_Header) {
		h.Ttl -= age
		if r.Stale {
			h.Ttl = staleTTL
		}
	})
	return r
}

func eachHeader(m *dns.Msg, visit func(*dns.RR_Header)) {
	for _, section := range [][]dns.RR{m.Answer, m.Ns, m.Extra} {
		for _, rr := range section {
			visit(rr.Header())
		}
	}
}
