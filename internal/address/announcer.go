package address

import (
	"cmp"
	"log/slog"
	"net/netip"

	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/notice"
)

// Announcer draws an address's traffic to the node that the election has chosen.
// Its methods are called by one goroutine, and never wait.
type Announcer interface {
	// Announce does what the duty asks. It is called whenever that may have changed.
	Announce(Duty) Standing
	// Close ends its work. Without withdraw, another Announcer carries on.
	Close(withdraw bool)
}

// Duty is this node's part in an address.
type Duty struct {
	election.View
	Address config.Address
	State   State
	Held    bool // the kernel has been asked to hold it
	// Yielding is true when the cluster's best node cannot serve, so an outsider may do better.
	Yielding bool
	Members  []netip.Addr // the other live nodes
}

// Standing is how far announcing has got.
type Standing struct {
	// Ceded is true when this node is in charge, but must leave the address to an outsider.
	Ceded bool
	// Outsider is the machine that has it then, in words, if one is known.
	Outsider string
	// Pending is true until traffic would come here. A former holder serves meanwhile.
	Pending bool
	// OnLink lets the Manager announce by ARP and NDP, a round for each rise of Rounds.
	OnLink   bool
	Rounds   uint64
	Warnings notice.Warnings
}

// Services are what an Announcer needs for work of its own.
type Services struct {
	Node  string // this one's name
	Log   *slog.Logger
	Event notice.Recorder
	// Changed asks for a call of Announce. It must not block.
	Changed func()
	// Go starts a goroutine, which must end at Close.
	Go func(func())
}

// Announcers are all of one address's, by any name, and act as one.
type Announcers map[string]Announcer

// Remove closes an Announcer, if there is one, without withdrawing the address.
func (all Announcers) Remove(name string) {
	if old := all[name]; old != nil {
		old.Close(false)
	}
	delete(all, name)
}

// Announce implements Announcer.
func (all Announcers) Announce(d Duty) (sum Standing) {
	for _, a := range all {
		s := a.Announce(d)
		sum.Ceded, sum.Outsider = sum.Ceded || s.Ceded, cmp.Or(sum.Outsider, s.Outsider)
		sum.OnLink, sum.Rounds = sum.OnLink || s.OnLink, sum.Rounds+s.Rounds
		sum.Pending = sum.Pending || s.Pending
		sum.Warnings = append(sum.Warnings, s.Warnings...)
	}
	return sum
}

// Close implements Announcer.
func (all Announcers) Close(withdraw bool) {
	for _, a := range all {
		a.Close(withdraw)
	}
}

// Neighbours announces by ARP and NDP. The Manager sends the frames, as they must
// follow the address into the kernel.
type Neighbours struct{}

// Announce implements Announcer.
func (Neighbours) Announce(d Duty) Standing {
	return Standing{OnLink: !d.Hushed, Rounds: d.Announcements}
}

// Close implements Announcer.
func (Neighbours) Close(bool) {}
