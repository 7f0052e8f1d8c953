package config

import "slices"

// chains tells a backend that hands clients on to another balancer, over loopback,
// from one that would send them round in a circle.
type chains struct {
	d     *decoder
	owner map[Listen]int
	ports map[uint16][]placed[Listen]
	ends  map[int]bool // by balancer: no client comes back; false while that is being found out
}

func (d *decoder) chains() *chains {
	c := &chains{d, map[Listen]int{}, d.listenersByPort(), map[int]bool{}}
	for i, b := range d.cfg.Balancers {
		for _, l := range b.Listen {
			c.owner[l] = i
		}
	}
	return c
}

// allows reports whether a backend may be one of drover's listeners.
func (c *chains) allows(b Backend, l Listen) bool {
	i, isBalancer := c.owner[l]
	if !isBalancer || l.Protocol != TCP || !b.IP.IsLoopback() && b.Host != "localhost" {
		return false
	}
	if _, known := c.ends[i]; !known {
		c.ends[i] = false
		c.ends[i] = !slices.ContainsFunc(c.d.cfg.Balancers[i].Pools(), func(p Balancer) bool {
			return slices.ContainsFunc(p.Backends, c.circles)
		})
	}
	return c.ends[i]
}

func (c *chains) circles(b Backend) bool {
	return slices.ContainsFunc(c.ports[b.Port], func(l placed[Listen]) bool {
		_, isBalancer := c.owner[l.setting]
		return isBalancer && l.setting.Protocol == TCP && c.d.reaches(b, l.setting) && !c.allows(b, l.setting)
	})
}
