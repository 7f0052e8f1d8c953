package floating

import (
	"context"
	"net/netip"

	"drover/internal/address"
	"drover/internal/election"
	"drover/internal/address/vrrp"
)

// router is an address's part in VRRP. The node that wins drover's election
// speaks for the cluster, and has the address only while it is the VRRP master.
// Without `vrrp:` it does nothing.
type router struct {
	speaker *vrrp.Speaker
	stop    context.CancelFunc
	active  bool
	// wasMaster is set when a reload replaces the speaker under a holder.
	wasMaster bool
	// wasCeded stands in for state from an upgrade until the link is known.
	wasCeded bool
	state    vrrp.State
}

func (l *Loop) startRouter(e *entry) {
	if e.router.speaker != nil {
		e.router.speaker.Deactivate(false)
		e.router.stop()
	}
	e.router = router{wasMaster: e.stage.Mode == address.Held}
	if e.VRRP == nil {
		return
	}
	speaker := vrrp.NewSpeaker(vrrp.Options{Log: l.opts.Log, Address: e.Address, Changed: l.opts.Inbox.Poke, Event: l.opts.Event})
	ctx, stop := context.WithCancel(l.ctx)
	e.router.speaker, e.router.stop = speaker, stop
	l.background.Go(func() {
		if err := speaker.Run(ctx); err != nil && ctx.Err() == nil {
			l.opts.Log.Error("VRRP has stopped", "error", err)
		}
	})
}

// route makes the speaker speak while this node is in charge.
func (l *Loop) route(e *entry, state address.State, members []netip.Addr) {
	r, v := &e.router, e.view
	if r.speaker == nil {
		return
	}
	// When the cluster's best node cannot serve, an outside router may do better.
	r.speaker.SetYielding(v.Role == election.Holding && e.local.Fitness <= election.Drained && !l.aboutToMove(e))
	index := state.Adverts.Index
	if state.Problem != "" {
		index = 0
	}
	r.speaker.SetLink(index, state.Adverts.V4, state.Adverts.V6)
	r.speaker.SetMembers(members)
	switch speak := v.Role.InCharge(); {
	case speak && !r.active:
		r.speaker.Activate(v.Inherited || r.wasMaster)
	case !speak && r.active:
		r.speaker.Deactivate(v.Holder == 0 && v.Partner == 0)
	}
	r.active, r.wasMaster, r.wasCeded, r.state = v.Role.InCharge(), false, false, r.speaker.State()
}

// ceded reports whether this node is in charge, but not the VRRP master.
func (r *router) ceded() bool { return r.wasCeded || r.active && !r.state.Master }

func (r *router) close() {
	if r.speaker != nil {
		r.speaker.Deactivate(r.active)
		r.stop()
	}
}
