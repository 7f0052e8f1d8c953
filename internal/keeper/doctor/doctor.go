// Package doctor finds out why nodes do not work together, or will not.
//
// One node leads a visit. It asks an Agent on every node, its own included, to
// look at its machine and open its taps, then to send probes, and then to say which
// probes it saw. A machine with no agent is judged by its kernel's answers alone.
package doctor

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/mesh"
	"drover/internal/wakeup"
)

// stepTimeout bounds each of a visit's three steps on a node that has answered.
const stepTimeout = 15 * time.Second

// Visit is one run of the doctor.
type Visit struct {
	Agent   *Agent // this machine's
	Keys    *mesh.Keys
	Members []mesh.Member // those that a running node knows of
	Hosts   []string      // more machines to probe
	Status  *api.Status   // nil if no node runs here
}

// patient is one machine of a visit.
type patient struct {
	name   string
	addr   netip.Addr
	member bool
	// client reaches its agent. It is nil for this machine.
	client *http.Client
	base   string

	exam    *exam // nil if no agent answered
	refusal error // why not
	// Its clock is ahead of this machine's by offset, give or take doubt.
	offset, doubt time.Duration
	attempts      map[int]attempt // by the probe's ID
	heard         hearing
}

// ask takes one step on a patient.
func ask[Request, Answer any](ctx context.Context, p *patient, route api.Route[Request, Answer],
	own func(context.Context, Request) (Answer, error), request Request,
) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if p.client == nil {
		return own(ctx, request)
	}
	return route.Call(ctx, p.client, p.base, request)
}

// Run probes, and says what it found.
func (v Visit) Run(ctx context.Context) (api.Diagnosis, error) {
	var nonce [4]byte
	rand.Read(nonce[:]) // never fails
	self, notes := v.Agent.Self(), &chart{}
	opening := opening{Visit: binary.BigEndian.Uint32(nonce[:])}
	patients := v.gather(ctx, self, notes)
	for _, p := range patients {
		opening.Peers = append(opening.Peers, p.addr)
	}
	wakeup.All(patients, func(_ int, p *patient) { v.begin(ctx, p, opening) })
	if patients[0].exam == nil {
		return api.Diagnosis{}, patients[0].refusal
	}
	patients = distinct(patients)
	probes := planProbes(self.Config, patients)
	examined := slices.DeleteFunc(slices.Clone(patients), func(p *patient) bool { return p.exam == nil })
	wakeup.All(examined, func(_ int, p *patient) {
		orders := orders{Visit: opening.Visit}
		for _, probe := range probes {
			if probe.from == p {
				orders.Probes = append(orders.Probes, probe)
			}
		}
		p.attempts, p.refusal = ask(ctx, p, peerSend, v.Agent.send, orders)
	})
	wakeup.All(examined, func(_ int, p *patient) {
		var err error
		if p.heard, err = ask(context.WithoutCancel(ctx), p, peerEnd, v.Agent.end, orders{Visit: opening.Visit}); err != nil {
			p.refusal = err
		}
	})
	if err := context.Cause(ctx); err != nil {
		return api.Diagnosis{}, err
	}
	for _, p := range examined {
		notes.merge(p.name, p.exam.Chart)
	}
	notes.judgePaths(patients, probes)
	notes.judgePeers(v, self.Config, patients, probes)
	notes.judgeSize(v, self.Config)
	notes.judgeClocks(examined)
	notes.judgeAddresses(self.Config, patients, probes)
	notes.judgeStatus(v.Status, self.Config)
	return notes.diagnosis(patients), nil
}

// gather lists the machines, this one first.
func (v Visit) gather(ctx context.Context, self Self, notes *chart) []*patient {
	client := &http.Client{Transport: &http.Transport{
		TLSClientConfig: v.Keys.ClientTLS(), DisableKeepAlives: true, TLSHandshakeTimeout: 5 * time.Second,
		DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext,
	}}
	patients := []*patient{{name: self.Name, addr: self.Addr}}
	add := func(name string, addr netip.Addr, member bool) {
		if addr.IsValid() && !slices.ContainsFunc(patients, func(p *patient) bool { return p.addr == addr }) {
			base := "https://" + netip.AddrPortFrom(addr, self.Config.Ports.Peer()).String()
			patients = append(patients, &patient{name: name, addr: addr, member: member, client: client, base: base})
		}
	}
	for _, alive := range []bool{true, false} { // a live node may have a dead one's address
		for _, m := range v.Members {
			if m.Alive == alive {
				add(m.Name, m.Addr, true)
			}
		}
	}
	for _, host := range resolve(ctx, slices.Concat(self.Config.Nodes.Seeds, v.Hosts)) {
		if host.err != nil && slices.Contains(v.Hosts, host.name) { // each agent reports on `nodes`
			notes.unresolved(host).Nodes = []string{self.Name}
		} else if addr := host.like(self.Addr, self.Config.Network); !isLocal(addr) {
			add(host.name, addr, false)
		}
	}
	return patients
}

func (v Visit) begin(ctx context.Context, p *patient, opening opening) {
	exam, err := ask(ctx, p, peerBegin, v.Agent.begin, opening)
	p.refusal = err
	if err != nil {
		return
	}
	p.exam = &exam
	if exam.Addr.IsValid() {
		p.addr = exam.Addr
	}
	if !p.member {
		p.name = exam.Name
	}
	before := time.Now()
	if theirs, err := ask(ctx, p, peerClock, v.Agent.clock, api.None{}); err == nil {
		p.doubt = time.Since(before) / 2
		p.offset = theirs.Sub(before.Add(p.doubt))
	}
}

// distinct drops the machines that were reached under two addresses, and keeps
// apart those that share a name.
func distinct(all []*patient) (patients []*patient) {
	for _, p := range all {
		if slices.ContainsFunc(patients, func(q *patient) bool { return q.addr == p.addr }) {
			continue
		}
		if slices.ContainsFunc(patients, func(q *patient) bool { return q.name == p.name }) {
			p.name = fmt.Sprintf("%s at %s", p.name, p.addr)
		}
		patients = append(patients, p)
	}
	return patients
}

// Alone makes a visit from a machine on which no node runs.
func Alone(ctx context.Context, hostname, configPath, dataDir string, hosts []string) (api.Diagnosis, error) {
	cfg, mistakes, _ := config.Verify(configPath, "")
	if cfg == nil {
		notes := &chart{}
		notes.problem(topicConfig, "config-invalid", "%v", mistakes).Advice = "Correct it, or name the config with --config. `drover init` writes a first one."
		notes.Findings[0].Nodes = []string{hostname}
		return notes.diagnosis([]*patient{{name: hostname, exam: &exam{}}}), nil
	}
	secrets, err := config.ReadSecrets(cfg.SecretFile)
	if err != nil {
		return api.Diagnosis{}, err
	}
	keys, err := mesh.DeriveKeys(cfg.Cluster, secrets...)
	if err != nil {
		return api.Diagnosis{}, err
	}
	var listed []netip.Addr
	for _, host := range resolve(ctx, slices.Concat(cfg.Nodes.Seeds, hosts)) {
		listed = append(listed, host.addrs...)
	}
	addr, err := mesh.OwnAddress(cfg, listed)
	if err != nil {
		return api.Diagnosis{}, fmt.Errorf("listing this machine's addresses: %w", err)
	}
	self := Self{Name: hostname, Addr: addr, Labels: cfg.Labels.For(hostname, addr), Config: cfg, DataDir: dataDir}
	return Visit{Agent: NewAgent(func() Self { return self }), Keys: keys, Hosts: hosts}.Run(ctx)
}

// host is an entry of `nodes`, looked up.
type host struct {
	name  string
	addrs []netip.Addr
	err   error
}

func resolve(ctx context.Context, names []string) []*host {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	hosts := make([]*host, len(names))
	for i, name := range names {
		hosts[i] = &host{name: name}
	}
	wakeup.All(hosts, func(_ int, h *host) {
		_, literal := netip.ParseAddr(h.name)
		var addrs []netip.Addr
		addrs, h.err = net.DefaultResolver.LookupNetIP(ctx, "ip", h.name)
		for _, addr := range addrs {
			// Debian's /etc/hosts gives a machine's own name as 127.0.1.1.
			if addr = addr.Unmap(); addr.IsGlobalUnicast() || literal == nil || h.name == "localhost" {
				h.addrs = append(h.addrs, addr)
			}
		}
	})
	return hosts
}

// like picks the address that the host's node will have chosen, if it chose as this one did.
func (h *host) like(own netip.Addr, network []netip.Prefix) (best netip.Addr) {
	most := -1
	for _, addr := range h.addrs {
		score := 0
		if slices.ContainsFunc(network, func(p netip.Prefix) bool { return p.Contains(addr) }) {
			score += 2
		}
		if addr.Is4() == cmp.Or(own, netip.IPv4Unspecified()).Is4() {
			score++
		}
		if score > most {
			best, most = addr, score
		}
	}
	return best
}

func isLocal(addr netip.Addr) bool {
	own, _ := net.InterfaceAddrs() // without them, this machine is probed like any other
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == addr
	})
}

func (c *chart) unresolved(h *host) *api.Finding {
	why := "the DNS server does not answer"
	if failure, ok := errors.AsType[*net.DNSError](h.err); ok && failure.IsNotFound {
		why = "there is no such name"
	}
	f := c.problem(topicNames, "node-unresolved", "cannot look up %s: %s", h.name, why)
	f.Advice = "Correct the name, /etc/resolv.conf or /etc/hosts, or list IP addresses under `nodes`."
	return f
}
