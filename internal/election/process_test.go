package election_test

import (
	"fmt"
	"time"

	"drover/internal/election"
	"drover/internal/heartbeat"
)

// process is a model keeper: it drives an engine the way the real one does.
type process struct {
	*node
	engine    *election.Engine
	codec     *heartbeat.Codec
	met       map[*node]bool
	addresses []*duty

	paused, stopping bool
	backlog          []func() // what came during a pause
	wake             time.Time
	window           time.Duration // start of the period in which burst is counted
	burst            int
}

// duty is the keeper's work on one address.
type duty struct {
	key                 election.Key
	view                election.View
	term, announced     uint64
	survey              election.Survey
	probing, soliciting bool
	solicits            int
	symptoms
}

func (n *node) launch(held []election.Tenure) {
	w := n.w
	p := &process{
		node:   n,
		engine: election.New(w.now(), n.id, election.Settings{Timing: w.timing, Nodes: len(w.nodes), Addresses: w.keys}),
		codec:  heartbeat.NewCodec([]byte("secret"), heartbeat.Identity{ID: n.id, Name: n.name}),
		met:    map[*node]bool{n: true},
	}
	for _, key := range w.keys {
		p.addresses = append(p.addresses, &duty{key: key})
	}
	n.process = p
	p.do(func() { p.engine.Resume(w.now(), held) })
	for _, d := range p.addresses {
		if d.view.Role == election.Standby {
			delete(n.kernel, d.key)
		}
	}
	p.greet()
	p.after(w.between(5*ms, 50*ms), func() { p.publish(); p.engine.Checked(); p.examine() })
}

// do gives the engine an input and steps it.
func (p *process) do(input func()) {
	switch {
	case p.process != p:
	case p.paused:
		p.backlog = append(p.backlog, input)
	default:
		input()
		p.step()
	}
}

func (p *process) after(d time.Duration, input func()) { p.w.after(d, func() { p.do(input) }) }

func (p *process) greet() {
	missing := false
	for _, n := range p.w.nodes {
		if !p.met[n] {
			missing = true
			p.w.transmit(p.node, n, p.codec.Hello())
		}
	}
	if missing {
		p.after(250*ms, p.greet)
	}
}

func (p *process) publish() {
	for _, key := range p.w.keys {
		l := p.local[key]
		l.Unplugged = p.unplugged
		p.diagnose(key, &l)
		if p.unplugged && p.engine.View(p.w.now(), key).Role == election.Holding {
			l.Fitness, l.Patience = election.Broken, p.w.timing.DownAfter
		} else if p.unplugged {
			l.Fitness = election.Ineligible
		}
		if p.stopping {
			l.Fitness = election.Ineligible
		}
		p.engine.SetLocal(key, l)
	}
}

// configure applies settings whose last address is new.
func (p *process) configure(s election.Settings) {
	key := s.Addresses[len(s.Addresses)-1]
	p.engine.Configure(s)
	p.engine.SetLocal(key, election.Local{Fitness: election.Fit})
	p.local[key], p.addresses = election.Local{Fitness: election.Fit}, append(p.addresses, &duty{key: key})
}

func (p *process) receive(from *node, packet []byte) {
	m, _ := p.codec.Open(packet)
	if m.Reply != nil {
		p.w.transmit(p.node, from, m.Reply)
	}
	if m.Fresh && !p.met[from] {
		p.met[from] = true
		p.engine.Meet(m.From.ID)
	}
	if m.Heartbeat != nil {
		p.engine.Receive(p.w.now(), *m.Heartbeat)
	}
}

func (p *process) step() {
	w := p.w
	out := p.engine.Step(w.now())
	if w.tamper != nil {
		w.tamper(&out)
	}
	p.count(out)
	for _, s := range out.Sends {
		w.transmit(p.node, w.byID(s.To), p.codec.Seal(s.To, s.Heartbeat))
	}
	for _, c := range out.Changes {
		w.logf("%s: %s %v -> %v, as %v", p.name, w.name(c.Key), c.From, c.To, c.Cause)
	}
	p.changes = append(p.changes, out.Changes...)
	if p.engine.Phase() == election.Gone {
		w.logf("%s exits", p.name)
		p.process = nil
		clear(p.kernel)
		w.audit()
		return
	}
	if wake := out.Wake; !wake.Equal(p.wake) || !wake.After(w.now()) {
		p.wake = wake
		w.after(wake.Sub(w.now())+w.between(0, ms/2), func() { // timers are late
			if p.wake.Equal(wake) && !p.paused {
				p.do(func() {})
			}
		})
	}
	if out.Reviewed {
		p.obey()
	}
}

// count catches an engine that spins, on its timer or in an exchange.
func (p *process) count(out election.Output) {
	w := p.w
	p.steps++
	if out.Reviewed {
		p.reviews++
	}
	if w.elapsed-p.window > 5*w.timing.Heartbeat {
		p.window, p.burst = w.elapsed, 0
	}
	if !out.Wake.After(w.now()) {
		w.must(fmt.Errorf("busy loop: %s wants to be woken at once", p.name))
	}
	p.burst += len(out.Sends)
	if p.burst > len(w.nodes)*(60+10*len(w.keys)) {
		w.must(fmt.Errorf("storm: %s sent %d heartbeats in %v", p.name, p.burst, w.elapsed-p.window))
	}
}

// obey carries out the views.
func (p *process) obey() {
	idle := true
	for _, d := range p.addresses {
		was := d.view
		d.view = p.engine.View(p.w.now(), d.key)
		if v := d.view; v.Role == election.Holding && (v.Hushed != was.Hushed || v.Claim.Deaf != was.Claim.Deaf) {
			p.w.logf("%s holds %s: hushed %v, deaf %v", p.name, p.w.name(d.key), v.Hushed, v.Claim.Deaf)
		}
		if p.muted[d.key] != d.view.Muted && d.view.Role != election.Standby {
			p.muted[d.key] = d.view.Muted
			p.w.audit()
		}
		idle = idle && d.view.Role == election.Standby
		if d.view.Term != d.term {
			d.term = d.view.Term
			p.apply(d, d.view)
		}
		if d.view.Role == election.Holding && d.view.Ready && !d.view.Hushed && d.view.Announcements > d.announced {
			d.announced = d.view.Announcements
			p.w.announce(p.node, d.key)
		}
		p.probe(d)
		p.solicit(d)
	}
	if p.stopping && idle {
		p.do(p.engine.Leave)
	}
}

func (p *process) apply(d *duty, v election.View) {
	takes := p.w.between(ms/2, 3*ms)
	if v.Role == election.Holding {
		takes += p.acquire
	}
	p.after(takes, func() {
		if d.term != v.Term {
			return
		}
		p.kernel[d.key] = v.Role
		p.w.audit()
		p.engine.Applied(p.w.now(), d.key, v.Term)
		if v.Role == election.Draining {
			p.after(p.drain, func() { p.engine.Drained(p.w.now(), d.key, v.Term) })
		}
	})
}

// repair puts back the addresses that expired during a pause.
func (p *process) repair() {
	for _, d := range p.addresses {
		if d.view.Ready {
			p.kernel[d.key] = d.view.Role
		}
	}
}

func (p *process) probe(d *duty) {
	if !d.view.Probe {
		d.survey.Use = election.Unasked
		p.engine.SetSurvey(d.key, d.survey)
	}
	if !d.view.Probe || d.probing {
		return
	}
	d.probing = true
	p.after(60*ms, func() {
		d.probing, d.survey.Use = false, p.w.probe(p.node, d.key)
		if d.survey.Use != election.Free {
			d.survey.Frame = p.w.now()
		}
		p.engine.SetSurvey(d.key, d.survey)
		p.probe(d)
	})
}

func (p *process) solicit(d *duty) {
	if !d.view.Solicit {
		d.soliciting = false
	}
	if !d.view.Solicit || d.soliciting {
		return
	}
	d.soliciting = true
	p.poke(d, 25*ms)
}

// poke solicits traffic at growing intervals.
func (p *process) poke(d *duty, pause time.Duration) {
	d.solicits++
	solicits := d.solicits
	p.after(p.w.delay, func() {
		if !p.deaf && !p.mute && !p.w.deserted {
			d.survey.Frame = p.w.now()
			if !p.firewalled {
				d.survey.IP = p.w.now()
			}
			p.engine.SetSurvey(d.key, d.survey)
		}
	})
	p.after(pause, func() {
		if d.soliciting && d.solicits == solicits {
			p.poke(d, min(2*pause, 2*time.Second))
		}
	})
}
