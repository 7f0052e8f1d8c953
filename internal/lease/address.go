package lease

import "time"

// An exclusive address has no supervisor but the kernel, which counts its lifetime in
// whole seconds and removes it late. Linux looks for expired addresses at most once a
// second, and a change of any other address starts that second anew (check_lifetime in
// devinet.c, addrconf_verify_rtnl in addrconf.c). Wait's slack covers that second, and
// timerMargin the timer that ends it, which is up to 80 ms late.
const (
	// AddressLength is the length of an address's lease. Its Wait is the outage after a power cut.
	AddressLength = 1700 * time.Millisecond
	// AddressLifetime is how long the kernel keeps an address that is not renewed. It is the shortest there is.
	AddressLifetime = time.Second

	timerMargin = 200 * time.Millisecond
	// resetMargin lets a holder give up while it still has the address, to reset its clients from.
	resetMargin = 700 * time.Millisecond
)

// Renews reports whether the kernel may be given another AddressLifetime now.
func (e End) Renews(now Instant) bool { return now.Add(AddressLifetime+timerMargin) < Instant(e) }

// Serves reports whether the holder of an address may still keep it.
func (e End) Serves(now Instant) bool { return now.Add(resetMargin) < Instant(e) }
