package floating

import (
	"slices"
	"sync/atomic"

	"drover/internal/rawpoll"
)

// Inbox takes in news for a Loop, also before the loop exists. Its methods never
// block.
type Inbox struct {
	sleeper *rawpoll.Sleeper
	relayed chan []byte
	poked   atomic.Bool
}

// NewInbox returns an empty inbox.
func NewInbox() (*Inbox, error) {
	sleeper, err := rawpoll.New()
	return &Inbox{sleeper: sleeper, relayed: make(chan []byte, 1024)}, err
}

// Poke says that the members, the kernel or the worker's health may have changed.
func (in *Inbox) Poke() {
	if !in.poked.Swap(true) {
		in.sleeper.Wake()
	}
}

// Relayed takes a heartbeat that came to the gossip port.
func (in *Inbox) Relayed(data []byte) {
	select {
	case in.relayed <- slices.Clone(data):
		in.sleeper.Wake()
	default:
	}
}
