package vrrp

import (
	"fmt"
	"net/netip"
	"time"

	"drover/internal/config"
	"drover/internal/notice"
)

const (
	// answerPause bounds what a flood of adverts can make a master send.
	answerPause = 50 * time.Millisecond
	// A backup that wakes more than stall after its deadline was itself paused.
	// It gives the adverts that have queued up catchUp to be read.
	stall   = 250 * time.Millisecond
	catchUp = 100 * time.Millisecond
)

// family indexes what is kept for each IP version.
type family int

const (
	ipv4 family = iota
	ipv6
	families
)

func familyOf(addr netip.Addr) family {
	if addr.Is4() {
		return ipv4
	}
	return ipv6
}

// claim is an outside router's advert for our addresses.
type claim struct {
	from     netip.Addr
	priority uint8
	interval time.Duration
	// deaf is set if the sender may be dropping our adverts. It would then never
	// step down, so we do.
	deaf bool
}

// output is what the router wants done.
type output struct {
	adverts []uint8 // the priority of each advert to send
	events  notice.Events
}

// router is VRRP's state machine (RFC 9568 section 6.4). It does no I/O and
// reads no clock.
//
// Every node runs a backup's timers all the time, but only the active one may
// become master. So the cluster's timers carry on when its speaker changes.
//
// The two IP versions are separate routers on the wire. Since our addresses
// move together, we are master of both or of neither.
type router struct {
	config.VRRP
	sources [families]netip.Addr

	up, active, master bool
	yielding           bool // it is master only for want of another
	announce           uint64

	downAt     [families]time.Time // when a backup stops waiting for the master
	rivals     [families]rival
	advertAt   time.Time // when a master next sends
	answeredAt time.Time
	inheritBy  time.Time // an inheritance that waits for the link lapses then
	quietUntil time.Time // our adverts could harm a stranger until then

	out output
}

// rival is the outside master, until its adverts are overdue.
type rival struct {
	from  netip.Addr
	until time.Time
}

func (r *router) take() (out output) {
	out, r.out = r.out, output{}
	return out
}

// skew lets the best backup go first (RFC 3768 6.1, RFC 9568 6.1).
func (r *router) skew(interval time.Duration) time.Duration {
	if r.Version == 2 {
		interval = time.Second
	}
	return time.Duration(256-int(r.Priority)) * interval / 256
}

func (r *router) downInterval(interval time.Duration) time.Duration {
	return 3*interval + r.skew(interval)
}

// setLink makes a router that has been deaf listen before it speaks.
func (r *router) setLink(up bool, now time.Time) {
	if up == r.up {
		return
	}
	r.up, r.rivals = up, [families]rival{}
	if !up {
		r.demote("it cannot reach the link")
		return
	}
	r.downAt = [families]time.Time{now.Add(r.downInterval(r.Interval))}
	if r.active && now.Before(r.inheritBy) {
		r.inherit(now)
	}
}

func (r *router) activate(inherit bool, now time.Time) {
	r.active = true
	switch {
	case r.master:
	case inherit && !r.up:
		r.inheritBy = now.Add(r.downInterval(r.Interval))
	case inherit:
		r.inherit(now)
	case r.up && !now.Before(r.waitsUntil()):
		r.takeOver(now)
	}
}

// inherit carries on as master, unless a backup would be waiting for a router
// that has been heard since the cluster's last advert.
func (r *router) inherit(now time.Time) {
	r.inheritBy = time.Time{}
	for f, rival := range r.rivals {
		if now.Before(rival.until) && rival.until.Equal(r.downAt[f]) {
			return
		}
	}
	r.promote("it carries on for the cluster", now)
}

func (r *router) deactivate(resign bool, now time.Time) {
	if r.master && resign {
		r.send(priorityResign, now)
	}
	r.active, r.inheritBy = false, time.Time{}
	r.demote("it no longer speaks for the cluster")
}

// setYielding makes the cluster the last choice among the routers. As master it
// keeps the address but resigns in every advert, so any backup takes over.
func (r *router) setYielding(yielding bool, now time.Time) {
	changed := r.yielding != yielding
	r.yielding = yielding
	if changed && r.master {
		r.send(r.Priority, now)
	}
}

// hearMember notes that the cluster is master through another node.
func (r *router) hearMember(from netip.Addr, priority uint8) {
	if priority != priorityResign {
		r.rivals[familyOf(from)] = rival{}
	}
}

func (r *router) hear(c claim, now time.Time) {
	f := familyOf(c.from)
	switch {
	case !r.up:
	case c.priority == priorityResign && r.master:
		r.answer(now)
	case c.priority == priorityResign:
		r.rivals[f], r.downAt[f] = rival{}, now.Add(r.skew(c.interval))
	case r.master && !r.losesTo(c, now):
		// The loser has announced the addresses, and we must take them back.
		if r.answer(now) {
			r.announce++
		}
	default:
		r.rivals[f] = rival{c.from, now.Add(r.downInterval(c.interval))}
		// A backup never compares addresses.
		if r.master || !r.Preempt || c.priority >= r.Priority || r.defersTo(c, now) {
			r.downAt[f] = r.rivals[f].until
		}
		if r.master {
			r.send(r.Priority, now) // a last advert makes keepalived announce again
			r.demote(fmt.Sprintf("%s is, with priority %d", c.from, c.priority))
		}
	}
}

// losesTo decides between two masters.
func (r *router) losesTo(c claim, now time.Time) bool {
	return r.defersTo(c, now) || c.priority > r.Priority ||
		c.priority == r.Priority && c.from.Compare(r.sources[familyOf(c.from)]) > 0
}

// defersTo reports whether c's sender cannot or should not be told to step down.
func (r *router) defersTo(c claim, now time.Time) bool {
	return c.deaf || r.yielding || now.Before(r.quietUntil)
}

func (r *router) tick(now time.Time) {
	switch {
	case r.master && !now.Before(r.advertAt):
		r.send(r.Priority, now)
	case r.master || !r.active || !r.up || now.Before(r.waitsUntil()):
	case now.Sub(r.waitsUntil()) > stall:
		r.downAt = [families]time.Time{now.Add(catchUp), now.Add(catchUp)}
	default:
		r.takeOver(now)
	}
}

// next is when tick has work, or the rival changes. It is zero for never.
func (r *router) next(now time.Time) (at time.Time) {
	if r.master {
		return r.advertAt
	}
	if r.active && r.up {
		at = r.waitsUntil()
	}
	for _, rival := range r.rivals {
		if rival.until.After(now) && (at.IsZero() || rival.until.Before(at)) {
			at = rival.until
		}
	}
	return at
}

func (r *router) waitsUntil() time.Time {
	if r.downAt[ipv6].After(r.downAt[ipv4]) {
		return r.downAt[ipv6]
	}
	return r.downAt[ipv4]
}

func (r *router) state(now time.Time) state {
	s := state{Master: r.master, Announce: r.announce}
	for _, rival := range r.rivals {
		if now.Before(rival.until) && !s.Rival.IsValid() {
			s.Rival = rival.from
		}
	}
	return s
}

func (r *router) takeOver(now time.Time) {
	if rival := r.state(now).Rival; rival.IsValid() {
		r.promote(fmt.Sprintf("%s has a lower priority", rival), now)
	} else {
		r.promote("no other router is", now)
	}
}

func (r *router) promote(why string, now time.Time) {
	r.master, r.rivals, r.downAt = true, [families]rival{}, [families]time.Time{}
	r.send(r.Priority, now)
	r.out.events.Add(notice.VRRPMaster, "", "this node is master of VRRP router %d: %s", r.ID, why)
}

func (r *router) demote(why string) {
	if r.master {
		r.master = false
		r.out.events.Add(notice.VRRPBackup, "", "this node is no longer master of VRRP router %d: %s", r.ID, why)
	}
}

// answer advertises at once, unless it has just done so.
func (r *router) answer(now time.Time) bool {
	if now.Sub(r.answeredAt) < answerPause {
		return false
	}
	r.answeredAt = now
	r.send(r.Priority, now)
	return true
}

func (r *router) send(priority uint8, now time.Time) {
	r.advertAt = now.Add(r.Interval)
	if r.yielding {
		priority = priorityResign
	}
	if !now.Before(r.quietUntil) {
		r.out.adverts = append(r.out.adverts, priority)
	}
}
