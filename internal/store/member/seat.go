package member

import (
	"net/url"
	"strings"
)

// Seat names one copy of the data on one node, as NODE-ID.RANDOM. A node that
// loses its data takes a new seat, so it can never vote twice in one term.
type Seat string

// NewSeat makes a seat from a node's ID and a random word.
func NewSeat(node, random string) Seat { return Seat(node + "." + random) }

// Node is the ID of the seat's node.
func (s Seat) Node() string {
	node, _, _ := strings.Cut(string(s), ".")
	return node
}

// socket is where etcd dials to reach the seat, in the working folder.
func (s Seat) socket() string { return string(s) + ":0" }

func (s Seat) url() url.URL { return url.URL{Scheme: "unix", Host: s.socket()} }

// SeatOf returns the seat behind a member's peer URL.
func SeatOf(peerURL string) Seat {
	return Seat(strings.TrimSuffix(strings.TrimPrefix(peerURL, "unix://"), ":0"))
}
