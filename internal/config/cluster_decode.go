package config

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"drover/internal/escape"
)

func (d *decoder) secretFile(v value) {
	if name, ok := v.filePath(); ok {
		d.cfg.SecretFile, d.secretAt = d.resolve(name), v
	}
}

func (d *decoder) network(v value) {
	for _, item := range v.list() {
		if text, ok := item.scalar("a subnet such as 192.0.2.0/24"); ok {
			if prefix, ok := item.subnet(text); ok {
				d.cfg.Network = append(d.cfg.Network, prefix)
			}
		}
	}
}

func (d *decoder) nodes(v value) {
	nodes := &d.cfg.Nodes
	if v.is(scalarNode) && isDigits(strings.TrimLeft(strings.TrimSpace(v.node.text), "+-")) {
		nodes.Count = v.integer(0, 1, maxNodes)
		return
	}
	want := "an IP address or a DNS name"
	if !v.is(listNode) {
		want = "a list of IP addresses or DNS names, or a count"
	}
	items := v.atLeastOne("node")
	if len(items) > maxNodes {
		v.errorf("lists %d nodes, but the limit is %d", len(items), maxNodes)
		return
	}
	for _, item := range items {
		text, ok := item.scalar(want)
		if !ok {
			continue
		}
		h, ok := item.host(text)
		if !ok {
			continue
		}
		if d.seeds[h] {
			item.errorf("%s is listed twice", escape.Quote(text))
			continue
		}
		inside := func(p netip.Prefix) bool { return p.Contains(h.ip) }
		if h.ip.IsValid() && len(d.cfg.Network) > 0 && !slices.ContainsFunc(d.cfg.Network, inside) {
			item.warnf("%s is outside `network`, where nodes talk", h)
		}
		d.seeds[h] = true
		nodes.Seeds = append(nodes.Seeds, h.String())
	}
	nodes.Count = len(nodes.Seeds)
}

func (d *decoder) ports(v value) {
	d.cfg.Ports = Ports(v.integer(int(DefaultPorts), 1, 65536-PortCount))
}

func (d *decoder) drainTimeout(v value) {
	d.cfg.DrainTimeout = v.duration(30*time.Second, 0, day)
}

func (d *decoder) election(v value) {
	f := v.optional().fields("a map such as {heartbeat: 40ms, down_after: 150ms}")
	before := d.errs.count
	heartbeat := f.get("heartbeat").duration(40*time.Millisecond, 5*time.Millisecond, 10*time.Second)
	downAt := f.get("down_after")
	// A slower heartbeat alone keeps the proportion of the two defaults.
	downAfter := downAt.duration(max(150*time.Millisecond, heartbeat*15/4), 15*time.Millisecond, 5*time.Minute)
	if d.errs.count == before && downAfter < 3*heartbeat {
		downAt.errorf("%s is less than 3 heartbeats of %s; raise it to %s or more, or lower heartbeat", downAfter, heartbeat, 3*heartbeat)
	}
	f.done()
	d.cfg.Election = Election{Heartbeat: heartbeat, DownAfter: downAfter}
}
