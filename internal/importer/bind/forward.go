package bind

import (
	"cmp"
	"net"
	"net/netip"

	"drover/internal/escape"
	"drover/internal/importer/draft"
)

func (r *reader) forwardZone(name string, block *statement, sc *scope) {
	list := cmp.Or(sc.get("forwarders"), sc.get("server-addresses"), sc.get("masters"), sc.get("primaries"))
	r.report.Converted(sc.get("type").at)
	if s := sc.get("allow-query"); s != nil && !isOnly(s, "any") {
		r.report.Guard(s.at, "the zone "+escape.Quote(name), "all of drover's forwards allow the same clients")
		return
	}
	if list == nil || len(list.block) == 0 {
		r.report.Unsupported(block.at, "with no servers BIND resolves these names by itself, and drover only forwards")
		return
	}
	if list.keyword() == "forwarders" {
		r.noteFallback(sc.get("forward"), list)
	} else {
		r.report.Changed(block.at, "it becomes a forward to these servers, and drover follows no referral of theirs")
	}
	r.forward.Set(name, r.servers(list).From(block.at))
}

// noteFallback says that drover always works as with "forward only".
func (r *reader) noteFallback(policy, list *statement) {
	if policy != nil && policy.arg(1) == "only" {
		r.report.Converted(policy.at)
	} else {
		r.report.Changed(cmp.Or(policy, list).at, "when no forwarder answers, drover does not resolve a name by itself")
	}
}

func (r *reader) servers(list *statement) *draft.Node {
	const most = 8
	var servers []string
	r.report.Converted(list.at)
	for _, s := range list.block {
		ip, err := netip.ParseAddr(s.arg(0))
		host, port := ip.String(), cmp.Or(s.after("port"), list.after("port"), "53")
		if a := r.imp.Config.Floating(ip); a != nil && len(a.IPs) == 1 {
			host = a.Name
		}
		switch {
		case err != nil:
			r.report.Unsupported(list.at, "expected an IP, not %s", escape.Quote(s.arg(0)))
		case cmp.Or(s.after("tls"), list.after("tls"), s.after("key")) != "":
			r.report.Unsupported(list.at, "drover forwards with no TLS or TSIG, so %s is left out", ip)
		case len(servers) == most:
			r.report.Changed(list.at, "drover takes only the first %d", most)
		case port == "53":
			servers = append(servers, host)
		default:
			servers = append(servers, net.JoinHostPort(host, port))
		}
	}
	return draft.Texts(servers...)
}

// recursion writes the forwards, and who may use them.
func (r *reader) recursion(sc *scope, reach clients) {
	const guarded = "forwarding"
	at := r.out.From
	if s := sc.get("recursion"); s != nil {
		at = s.at
		r.report.Converted(at)
		if !s.on() {
			r.dropForwards("with `recursion no` BIND forwards nothing")
			return
		}
	}
	// Each of these lists is the default of the one before it.
	recursion, cache, query := sc.get("allow-recursion"), sc.get("allow-query-cache"), sc.get("allow-query")
	allowed, ok := r.narrow(reach, true, cmp.Or(recursion, cache, query, &statement{at: at, block: []*statement{{words: []string{"localnets"}}}}), guarded)
	allowed, ok = r.narrow(allowed, ok, cache, guarded)
	allowed, ok = r.narrow(allowed, ok, query, guarded)
	for _, keyword := range []string{"allow-query-on", "allow-query-cache-on", "allow-recursion-on"} {
		ok = r.onEveryAddress(sc.get(keyword), guarded) && ok
	}
	for _, keyword := range []string{"response-policy", "deny-answer-addresses", "deny-answer-aliases"} {
		if s := sc.get(keyword); s != nil && len(s.block) > 0 {
			r.report.Guard(s.at, guarded, "drover filters no answers")
			ok = false
		}
	}
	if !ok {
		return
	}
	if allowed.none() {
		r.dropForwards("nobody may use it")
		return
	}
	switch list := sc.get("forwarders"); {
	case r.taken["."]:
	case list != nil && len(list.block) > 0:
		r.noteFallback(sc.get("forward"), list)
		r.forward.Set(".", r.servers(list).From(list.at))
	case len(r.imp.Forward) > 0:
		r.report.Changed(at, "the names that BIND resolved by itself go to the servers of --forward")
		r.forward.Set(".", draft.Texts(r.imp.Forward...).From(at))
	default:
		r.report.ToDo(at, "BIND resolves all other names by itself, but drover refuses them until you name servers to forward to, with --forward")
		r.out.Comment = `TODO: other names are refused. To answer them as BIND did, add "." with a resolver's IP under forward.`
	}
	r.out.Keys.Set("forward", r.forward).Set("allow", allowed.node().Comment("Who may use the forwards."))
}

func (r *reader) dropForwards(why string) {
	for _, servers := range r.forward.Items() {
		r.report.Changed(servers.Origin(), "it is left out: %s", why)
	}
}
