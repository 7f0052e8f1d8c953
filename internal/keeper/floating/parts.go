package floating

import (
	"net/netip"
	"time"

	"drover/internal/address"
	"drover/internal/config"
	"drover/internal/keeper/workers"
	"drover/internal/lease"
	"drover/internal/mesh"
	"drover/internal/netfilter"
)

// Mesh is what the loop needs of a mesh.Mesh.
type Mesh interface {
	Self() mesh.Member
	Members() []mesh.Member
	Seeds() []netip.Addr
	Send(to netip.Addr, payload []byte)
	Observe(id mesh.ID, name string, addr netip.Addr)
}

// Workers is what it needs of a workers.Supervisor.
type Workers interface {
	Health(config.Address) workers.Health
	Shares() []netfilter.Share
	SetHeld([]netip.Addr)
	SuspectNAT(bool)
	Glance(now time.Time)
	Cut([]netip.Addr)
}

// kernel is an address.Manager.
type kernel interface {
	Start()
	Stop()
	Set(now time.Time, p address.Plan)
	Vouch(now time.Time)
	Extend(leases map[uint64]lease.End)
	Report() address.Report
	Bequeath(lifetime time.Duration) (table int, err error)
	Close() error
}

// port is the heartbeat port, a socket.
type port interface {
	send(data []byte, to netip.Addr)
	receive(buf []byte) (data []byte, from netip.Addr, arrived time.Time)
	batch() bool
	close()
}
