// Package mesh knows who belongs to the cluster: this node's identity and
// address, the keys that derive from the secret, LAN discovery, and gossip.
//
// Gossip is memberlist over a transport of our own, which seals datagrams and
// runs streams over mutual TLS. So memberlist parses nothing that a stranger
// wrote, and Keys stays the only place that knows the secret.
package mesh

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// Member is one node of the cluster.
type Member struct {
	ID      ID
	Name    string        // unique among the members
	Addr    netip.Addr    // the last one known; invalid only while this node has none
	Labels  config.Labels // the config's rules, overridden by the node's own flags
	Version string
	Alive   bool
}

// Options configure a Mesh. The callbacks may be nil. They are called only
// while Run runs, with no lock held, so they may call the Mesh.
type Options struct {
	Log           *slog.Logger
	DataDir       string
	ID            ID
	Name, Version string
	Labels        config.Labels // from the command line
	Keys          *Keys
	Config        *config.Config
	// Changed follows a change of Members, Seeds or Warnings.
	Changed func()
	// Packet gets what another node gave to Send, and may keep it. It may be a
	// replay. Gossip waits while Packet runs.
	Packet func(payload []byte)
	Event  notice.Recorder
}

// Mesh is this node's view of the cluster. Its methods are safe for concurrent
// use, and only Run waits for the network or the disk.
type Mesh struct {
	opts   Options
	log    *slog.Logger
	memory *memory
	socket atomic.Pointer[udpSocket] // of the gossip port, while it is open

	// Each of Run's loops sleeps on one of these.
	wakeGossip, wakeDiscovery, wakeSurvey, wakeResolver, wakeNotifier, wakeSaver chan struct{}

	mu        sync.Mutex // guards all below; never held across I/O or a callback
	config    *config.Config
	roster    *roster
	seeds     seedBook
	strangers strangers
	locals    []local       // this host's addresses
	beacons   []netip.Addr  // where beacons came from; never expires, so a death changes no address
	floating  []netip.Addr  // floating now, or formerly and still on this host
	troubles  notice.Faults // the loops' warnings
	view      view
	events    notice.Events // not yet delivered
}

// New makes a mesh that knows its own address, if the host has one, and the
// nodes remembered in the data folder.
func New(opts Options) (*Mesh, error) {
	if opts.ID == 0 || opts.Keys == nil || opts.Config == nil || opts.DataDir == "" {
		return nil, errors.New("a mesh needs an ID, keys, a config and a data folder")
	}
	self, err := newProfile(opts.Name, opts.Version, opts.Labels)
	if err != nil {
		return nil, err
	}
	m := &Mesh{
		opts:       opts,
		log:        cmp.Or(opts.Log, slog.New(slog.DiscardHandler)),
		memory:     newMemory(opts.DataDir),
		wakeGossip: make(chan struct{}, 1), wakeSurvey: make(chan struct{}, 1), wakeResolver: make(chan struct{}, 1),
		wakeDiscovery: make(chan struct{}, 1), wakeNotifier: make(chan struct{}, 1), wakeSaver: make(chan struct{}, 1),
		seeds:     newSeedBook(),
		strangers: strangers{},
	}
	remembered, err := m.memory.load()
	if err != nil {
		m.log.Warn("starting without the remembered nodes", "error", err)
	}
	m.roster = newRoster(opts.ID, self, remembered)
	m.setConfig(opts.Config)
	m.survey()
	return m, nil
}

// Configure applies a new config. The keys change through Keys.Install.
func (m *Mesh) Configure(c *config.Config) {
	m.update(func() {
		m.setConfig(c)
		m.chooseAddress()
	})
	wakeup.Raise(m.wakeResolver)
	wakeup.Raise(m.wakeSurvey)
	wakeup.Raise(m.wakeDiscovery)
	wakeup.Raise(m.wakeGossip)
}

func (m *Mesh) setConfig(c *config.Config) {
	m.config = c
	m.seeds.configure(c.Nodes)
	m.noteFloating()
}

// Self is this node.
func (m *Mesh) Self() Member {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.view.self.clone()
}

// Members lists this node and every node ever known, dead ones too, by name.
func (m *Mesh) Members() []Member {
	m.mu.Lock()
	defer m.mu.Unlock()
	members := make([]Member, len(m.view.members))
	for i, member := range m.view.members {
		members[i] = member.clone()
	}
	return members
}

// Seeds lists where other nodes may be: the config's nodes, as far as they
// resolve, and the nodes discovered on the LAN.
func (m *Mesh) Seeds() []netip.Addr {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.view.seeds)
}

// Warnings lists what an operator should look at.
func (m *Mesh) Warnings() notice.Warnings {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.view.warnings)
}

// HasClone reports whether another live machine has this node's ID.
func (m *Mesh) HasClone() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.roster.sightings {
		if s.id == m.opts.ID && s.gossip && s.addr != m.roster.self.Addr && s.proved(time.Now()) {
			return true
		}
	}
	return false
}

// Send sends one datagram of at most MaxPayload bytes to the gossip port of a
// node, whatever gossip thinks of that node. It may be lost; it never waits.
func (m *Mesh) Send(to netip.Addr, payload []byte) {
	if s := m.socket.Load(); s != nil && len(payload) <= MaxPayload {
		s.send(to, kindPayload, payload)
	}
}

// Observe records that a node has just proved, by other means than gossip, to
// be alive at addr. It counts as alive for five seconds, so call Observe for
// every heartbeat. The name is the one that the node's Self has.
func (m *Mesh) Observe(id ID, name string, addr netip.Addr) {
	if id == 0 || !addr.IsValid() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.Contains(m.floating, addr.Unmap()) {
		return
	}
	if now := time.Now(); m.roster.heard(place{id, addr.Unmap()}, name, now) {
		m.refresh(now)
		wakeup.Raise(m.wakeGossip)
	}
}

// Forget drops a dead node from this node's memory. A live one stays.
func (m *Mesh) Forget(id ID) {
	m.update(func() {
		if m.roster.forget(id) {
			m.seeds.forget(id)
		}
	})
}

// update makes a change under the lock, and publishes its consequences.
func (m *Mesh) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.refresh(time.Now())
}

// setTrouble raises the warning with this code, or clears it if err is nil.
func (m *Mesh) setTrouble(code notice.Code, err error) {
	m.update(func() { m.troubles = m.troubles.With(code, err) })
}

func (m Member) clone() Member {
	m.Labels = maps.Clone(m.Labels)
	return m
}

func (m Member) equal(o Member) bool {
	return m.ID == o.ID && m.Name == o.Name && m.Addr == o.Addr && m.Version == o.Version &&
		m.Alive == o.Alive && maps.Equal(m.Labels, o.Labels)
}
