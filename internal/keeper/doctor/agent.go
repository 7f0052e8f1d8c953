package doctor

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"drover/internal/address"
	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/wakeup"
)

// The steps of a visit, in the node-to-node API.
var (
	peerBegin = api.Route[opening, exam]{Method: http.MethodPost, Path: "/peer/v1/doctor/begin"}
	peerClock = api.Route[api.None, time.Time]{Method: http.MethodGet, Path: "/peer/v1/doctor/clock"}
	peerSend  = api.Route[orders, map[int]attempt]{Method: http.MethodPost, Path: "/peer/v1/doctor/send"}
	peerEnd   = api.Route[orders, hearing]{Method: http.MethodPost, Path: "/peer/v1/doctor/end"}
)

// maxVisits lets a tool run the doctor on many nodes at once.
const maxVisits = 64

// Self is the node that an Agent looks at.
type Self struct {
	Name    string
	Addr    netip.Addr // invalid if it has none
	Labels  config.Labels
	Config  *config.Config
	DataDir string
	NoExec  bool
	Running bool // this process is its keeper
}

// Agent takes the steps of visits on one machine.
type Agent struct {
	Self func() Self
	now  func() time.Time
	// diskStuck counts the probes that gave up on a write which has still not returned.
	diskStuck atomic.Int32

	mu     sync.Mutex
	visits map[uint32]*session
}

// session is an agent's part in one visit.
type session struct {
	self    Self
	places  map[string][]address.Place // by the name of the floating address
	taps    *taps                      // nil without CAP_NET_RAW
	quietAt time.Time                  // by when an outside VRRP router has spoken
	expiry  *time.Timer
}

type opening struct {
	Visit uint32       `json:"visit"`
	Peers []netip.Addr `json:"peers"`
}

type orders struct {
	Visit  uint32  `json:"visit"`
	Probes []probe `json:"probes,omitempty"`
}

// exam is what an agent sees of its own machine and links.
type exam struct {
	Name    string     `json:"name"`
	Addr    netip.Addr `json:"address"`
	Running bool       `json:"running"`
	Chart   chart      `json:"chart"`
	MACs    []string   `json:"macs"`
	Hears   bool       `json:"hears"`   // it has taps open
	Placed  []string   `json:"placed"`  // the floating addresses that it could hold
	Routers []uint32   `json:"routers"` // the VRRP IDs of those
	// Answers are the MACs that claim each floating IP, and each peer on a link of its own.
	Answers       map[netip.Addr][]string `json:"answers"`
	Filters       []filterChain           `json:"filters"` // of what comes in
	OutputFilters []filterChain           `json:"output_filters"`
}

// NewAgent returns an agent that asks self at the start of each visit.
func NewAgent(self func() Self) *Agent {
	return &Agent{Self: self, now: time.Now, visits: map[uint32]*session{}}
}

// Routes adds the agent to the node-to-node API.
func (a *Agent) Routes(mux *http.ServeMux) {
	peerBegin.Serve(mux, a.begin)
	peerClock.Serve(mux, a.clock)
	peerSend.Serve(mux, a.send)
	peerEnd.Serve(mux, a.end)
}

func (a *Agent) clock(context.Context, api.None) (time.Time, error) { return a.now(), nil }

func (a *Agent) begin(ctx context.Context, o opening) (exam, error) {
	s := &session{self: a.Self()}
	e := exam{Name: s.self.Name, Addr: s.self.Addr, Running: s.self.Running}
	var err error
	checks := []func(*chart){
		func(c *chart) { e.Filters, e.OutputFilters = c.checkKernel(s.self) },
		func(c *chart) { c.checkPorts(s.self) },
		func(c *chart) { c.checkNAT(s.self) },
		func(c *chart) { c.checkDisk(s.self.DataDir, &a.diskStuck) },
		func(c *chart) { s.places, err = c.checkAddresses(ctx, s.self, o.Peers, &e) },
		func(c *chart) { c.checkNames(ctx, s.self) },
		func(c *chart) { c.checkPrograms(s.self) },
		func(c *chart) { c.checkEngine(ctx, s.self) },
		func(c *chart) { c.checkPodRuntime(ctx, s.self) },
	}
	charts := make([]chart, len(checks))
	wakeup.All(checks, func(i int, check func(*chart)) { check(&charts[i]) })
	if err != nil {
		return e, err
	}
	e.Chart.checked(topicConfig)
	for _, c := range charts {
		e.Chart.merge(e.Name, c)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	switch known := a.visits[o.Visit]; {
	case known != nil: // it was asked under two addresses
		e.Hears = known.taps != nil
		return e, nil
	case len(a.visits) >= maxVisits:
		return e, errors.New("too many doctors are at work")
	}
	var routers []address.Place
	for _, floating := range s.self.Config.Addresses {
		if floating.VRRP != nil {
			routers = append(routers, s.places[floating.Name]...)
			if due := time.Now().Add(min(floating.VRRP.Interval, 3*time.Second) * 11 / 10); due.After(s.quietAt) {
				s.quietAt = due
			}
		}
	}
	s.taps, _ = openTaps(o.Visit, routers) // checkKernel tells of a missing capability
	e.Hears = s.taps != nil
	s.expiry = time.AfterFunc(3*stepTimeout, func() { _, _ = a.end(context.Background(), orders{Visit: o.Visit}) })
	a.visits[o.Visit] = s
	return e, nil
}

var errNoVisit = errors.New("it has restarted meanwhile")

func (a *Agent) send(ctx context.Context, o orders) (map[int]attempt, error) {
	a.mu.Lock()
	s := a.visits[o.Visit]
	a.mu.Unlock()
	if s == nil {
		return nil, errNoVisit
	}
	var mu sync.Mutex
	attempts := map[int]attempt{}
	wakeup.All(o.Probes, func(_ int, p probe) {
		result := s.send(ctx, o.Visit, p)
		mu.Lock()
		defer mu.Unlock()
		attempts[p.ID] = result
	})
	wakeup.Sleep(ctx, time.Until(s.quietAt))
	return attempts, nil
}

func (a *Agent) end(_ context.Context, o orders) (hearing, error) {
	a.mu.Lock()
	s := a.visits[o.Visit]
	delete(a.visits, o.Visit)
	a.mu.Unlock()
	if s == nil {
		return hearing{}, errNoVisit
	}
	s.expiry.Stop()
	if s.taps == nil {
		return hearing{}, nil
	}
	defer s.taps.close()
	return s.taps.drain(), nil
}
