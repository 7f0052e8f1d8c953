package floating

import (
	"context"
	"net/netip"
	"reflect"
	"slices"

	"drover/internal/address"
	"drover/internal/address/vrrp"
	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/health"
)

// entry is the loop's state for one floating address.
type entry struct {
	config.Address
	key  election.Key
	keys []election.Key // that its IPs give, the one to choose first

	local     election.Local
	reason    string // why this node is less than fit
	stuck     bool   // it will not finish any connection, for want of a worker or a link
	misrouted bool   // the self-check does not get through it
	failed    bool   // its check fails, or has in the handover that is under way
	parting   string // why it last offered the address
	view      election.View
	stage     address.Stage // what the kernel was last asked for

	result     *health.Result // of its check; nil before the first
	stopCheck  context.CancelFunc
	announcers address.Announcers
	standing   address.Standing // as they last told it
	notifier   notifier
	leasehold
}

// configure takes a config. Addresses that stay keep their state.
func (l *Loop) configure(cfg *config.Config) {
	l.pauseLeases(cfg)
	old := l.entries
	l.cfg, l.entries, l.stale, l.reconfigured = cfg, nil, true, true
	settings := election.Settings{Timing: election.Timing(cfg.Election), Nodes: cfg.Nodes.Count}
	for _, a := range cfg.Addresses {
		e := &entry{key: keyOf(a.IPs[0]), stopCheck: func() {}, announcers: address.Announcers{"link": address.Neighbours{}}}
		if i := slices.IndexFunc(old, func(o *entry) bool { return o.continuesAs(a, cfg.Addresses) }); i >= 0 {
			e = old[i]
			old = slices.Delete(old, i, i+1)
		}
		e.setKeys(a)
		was := e.Address
		e.Address = a
		if !reflect.DeepEqual(was.Check.Undated(), a.Check.Undated()) {
			l.startCheck(e)
		}
		l.startAnnouncers(e, was)
		l.entries, settings.Addresses = append(l.entries, e), append(settings.Addresses, e.key)
	}
	for _, e := range old {
		l.retire(e)
	}
	l.engine.Configure(settings)
}

// startAnnouncers replaces those whose settings have changed. Nothing else in this
// package knows which kinds there are.
func (l *Loop) startAnnouncers(e *entry, was config.Address) {
	services := address.Services{Node: l.name(l.self), Log: l.opts.Log, Event: l.opts.Event, Changed: l.opts.Inbox.Poke, Go: l.background.Go}
	if !reflect.DeepEqual(was.VRRP, e.VRRP) || !slices.Equal(was.IPs, e.IPs) {
		e.announcers.Remove("vrrp")
		if e.VRRP != nil {
			e.announcers["vrrp"] = vrrp.NewSpeaker(services, e.Address)
		}
	}
	if !slices.Equal(was.Acquire, e.Acquire) {
		e.announcers.Remove("acquire")
		if len(e.Acquire) > 0 {
			e.announcers["acquire"] = &address.Acquirer{Services: services}
		}
	}
}

func (l *Loop) startCheck(e *entry) {
	e.stopCheck()
	if e.Check == nil || l.opts.NoExec && e.Check.Kind == config.CheckCommand {
		e.result = nil
		return
	}
	var ctx context.Context
	ctx, e.stopCheck = context.WithCancel(l.ctx)
	check := *e.Check
	l.background.Go(func() {
		health.Watch(ctx, check, netip.AddrPort{}, func(r health.Result) {
			_ = l.do(ctx, func() { e.result = &r }) // it fails only as the check ends
		})
	})
}

func (e *entry) checkFails() bool { return e.result != nil && e.result.State != health.Up }

// retire ends the background work of an address that is gone.
func (l *Loop) retire(e *entry) {
	e.stopCheck()
	e.announcers.Close(true)
	l.tell(e, noticeStop)
	if e.notifier.queue != nil {
		close(e.notifier.queue)
	}
}

func (l *Loop) find(name string) *entry {
	ip, _ := netip.ParseAddr(name)
	for _, e := range l.entries {
		if e.Name == name || slices.Contains(e.IPs, ip) {
			return e
		}
	}
	return nil
}
