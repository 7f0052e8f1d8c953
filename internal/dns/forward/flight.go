package forward

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"

	"drover/internal/config/zonefile"
)

// A name whose own servers hang holds a flight for seconds, and a healthy one for
// milliseconds. When there is no room, a question therefore takes the place of one in
// the domain whose clients have waited the longest in all.

const (
	// maxFlights bounds the questions that are being asked, and so the sockets.
	maxFlights = 1024
	// maxWaiting bounds their clients. It is half of what the server lets wait, since the
	// clients of a dropped flight take a moment to leave.
	maxWaiting = 2048
	// dropAfter is how long the clients of a domain must have waited in all to lose a
	// flight. In an overload of healthy names, flights must still get to their end.
	dropAfter = 500 * time.Millisecond
)

// flight is a question that is being asked. Clients with the same one share it,
// which denies a forger many tries at once, and keeps a loop from growing.
type flight struct {
	key
	joined chan netip.Addr // later clients; a loop would be among them
	done   chan struct{}
	entry  entry // these two are set before done closes
	err    error

	// The Forwarder's lock guards the rest.
	drop    context.CancelFunc
	clients crowd
	domains []*domain // that hold its name, from the top level down to the name itself
}

// crowd is some clients that wait.
type crowd struct {
	size  int
	since time.Duration // the sum of their times of arrival
}

func (c *crowd) add(other crowd, sign int) {
	c.size += sign * other.size
	c.since += time.Duration(sign) * other.since
}

// waited is the sum of their waits. It is right even if both terms have wrapped around.
func (c *crowd) waited(now time.Duration) time.Duration { return time.Duration(c.size)*now - c.since }

// domain is the clients that wait for a name or for any below it.
type domain struct {
	crowd
	name string
}

// flights is the questions that are being asked.
type flights struct {
	epoch   time.Time
	byKey   map[key]*flight
	domains map[string]*domain
	waiting int
}

func newFlights() flights {
	return flights{epoch: time.Now(), byKey: map[key]*flight{}, domains: map[string]*domain{}}
}

func (fs *flights) now() time.Duration { return time.Since(fs.epoch) }

// full reports whether there is no room for a client, which may need a new flight.
func (fs *flights) full(needsFlight bool) bool {
	return fs.waiting >= maxWaiting || needsFlight && len(fs.byKey) >= maxFlights
}

// add begins a flight. A call of wait must follow.
func (fs *flights) add(k key, drop context.CancelFunc) *flight {
	fl := &flight{key: k, joined: make(chan netip.Addr, 8), done: make(chan struct{}), drop: drop}
	for _, start := range slices.Backward(dns.Split(k.Name)) {
		name := k.Name[start:]
		if fs.domains[name] == nil {
			fs.domains[name] = &domain{name: name}
		}
		fl.domains = append(fl.domains, fs.domains[name])
	}
	fs.byKey[k] = fl
	return fl
}

// wait counts one more client, until the flight ends.
func (fs *flights) wait(fl *flight, now time.Duration) {
	client := crowd{1, now}
	fs.waiting++
	fl.clients.add(client, 1)
	for _, d := range fl.domains {
		d.add(client, 1)
	}
}

// remove ends a flight, unless it has been dropped.
func (fs *flights) remove(fl *flight) {
	if fs.byKey[fl.key] != fl {
		return
	}
	fl.drop()
	delete(fs.byKey, fl.key)
	fs.waiting -= fl.clients.size
	for _, d := range fl.domains {
		d.add(fl.clients, -1)
		if d.size == 0 {
			delete(fs.domains, d.name)
		}
	}
}

// dropFor ends the worst flight in favour of a name, and returns it. It returns nil
// unless the first domain that sets the two apart has waited long enough.
func (fs *flights) dropFor(name string, now time.Duration) *flight {
	var worst *flight
	for _, fl := range fs.byKey {
		if worst == nil || fl.worseThan(worst, now) {
			worst = fl
		}
	}
	if worst == nil {
		return nil
	}
	depth := 0
	for depth < len(worst.domains) && zonefile.Within(name, worst.domains[depth].name) {
		depth++
	}
	if worst.Name == name || worst.crowdAt(depth).waited(now) < dropAfter {
		return nil
	}
	fs.remove(worst)
	return worst
}

// worseThan compares the first domains in which two flights differ.
func (fl *flight) worseThan(other *flight, now time.Duration) bool {
	depth := 0
	for depth < min(len(fl.domains), len(other.domains)) && fl.domains[depth] == other.domains[depth] {
		depth++
	}
	return fl.crowdAt(depth).waited(now) > other.crowdAt(depth).waited(now)
}

func (fl *flight) crowdAt(depth int) *crowd {
	if depth < len(fl.domains) {
		return &fl.domains[depth].crowd
	}
	return &fl.clients
}
