package forward

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/miekg/dns"

	"drover/internal/config/zonefile"
)

// A question that comes back joins its own flight, and looks like a second
// client. To tell the two apart, the server is asked for a random name below the
// one in question: if that arrives here too, there is a loop.

const (
	probePrefix    = "drover-loop-"
	probeTimeout   = time.Second
	probesInSecond = 20
)

var errLoop = errors.New("forwarding loop")

type probes struct {
	open   map[string]func() // by first label; called when it comes back
	second time.Time
	sent   int // since second
}

// findLoop reports whether u sends queries for name back.
func (f *Forwarder) findLoop(route *Route, u *upstream, name string) bool {
	if !f.comesBack(u, name) {
		return false
	}
	if zone := route.config.Zone; name != zone && f.comesBack(u, zone) {
		name = zone
	}
	f.noteLoop(route, u, name)
	return true
}

func (f *Forwarder) comesBack(u *upstream, name string) bool {
	label := probePrefix + strings.ToLower(rand.Text()[:12])
	name, err := zonefile.Name(label, name)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	back := false
	f.mu.Lock()
	if now := time.Now(); now.Sub(f.probes.second) > time.Second {
		f.probes.second, f.probes.sent = now, 0
	}
	f.probes.sent++
	allowed := f.probes.sent <= probesInSecond
	f.probes.open[label] = func() { back = true; cancel() }
	f.mu.Unlock()
	if allowed {
		_, _ = exchange(ctx, u.addr, Question{Name: name, Type: dns.TypeTXT}) // only its return counts
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.probes.open, label)
	return back
}

// recognize reports whether name is a probe of this forwarder.
func (f *Forwarder) recognize(name string) bool {
	if !strings.HasPrefix(name, probePrefix) {
		return false
	}
	label, _, _ := strings.Cut(name, ".")
	f.mu.Lock()
	defer f.mu.Unlock()
	cameBack, ours := f.probes.open[label]
	if ours {
		cameBack()
	}
	return ours
}
