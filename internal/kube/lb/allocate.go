package lb

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"drover/internal/config"
)

const (
	// MaxListeners bounds the ports of all Services, counting one for each IP.
	MaxListeners = 512
	maxReleased  = 256
)

// allocator hands out the pool's IPs.
type allocator struct {
	rules    *Rules
	owners   map[netip.Addr][]*claim // the Services that have been given them
	foreign  map[netip.Addr]string   // who else is seen to use them
	released []Release
	// What is left of the limits.
	addresses, listeners int
}

// allocate gives the claims their IPs, and returns the released ones.
//
// A Service's status counts as well as the last State does, so addresses outlast
// the loss or the restore of either, and a change from another balancer.
func allocate(rules *Rules, view View, last Content, claims []*claim) []Release {
	a := &allocator{
		rules: rules, owners: map[netip.Addr][]*claim{}, foreign: foreignIPs(rules, view), released: slices.Clone(last.Released),
		addresses: config.MaxAddresses - rules.Addresses, listeners: MaxListeners,
	}
	each := func(pass func(c *claim, w wish)) {
		for _, c := range claims {
			for _, family := range c.families {
				if !ofFamily(c.IPs, family).IsValid() {
					pass(c, wish{family, ofFamily(c.had, family), ofFamily(c.shown, family), ofFamily(c.asked, family)})
				}
			}
		}
	}
	for _, regrouped := range []bool{false, true} {
		each(func(c *claim, w wish) {
			if c.regrouped == regrouped && a.suits(c, w, w.had) && (w.shown == w.had || !a.suits(c, w, w.shown)) {
				a.give(c, w.had)
			}
		})
	}
	each(func(c *claim, w wish) {
		if a.suits(c, w, w.shown) {
			a.give(c, w.shown)
		}
	})
	each(func(c *claim, w wish) {
		if a.suits(c, w, w.had) {
			a.give(c, w.had)
		}
	})
	each(func(c *claim, w wish) {
		if !c.unclear && a.suits(c, w, w.asked) {
			a.give(c, w.asked)
		}
	})
	each(func(c *claim, w wish) { // a request that cannot be met takes nothing away
		if w.asked.IsValid() && a.refusal(c, w.had) == "" {
			a.give(c, w.had)
		}
	})
	a.noteReleased(last)
	each(a.giveFree)
	for _, c := range claims {
		a.explain(c)
		for _, ip := range shownIPs(c.object) {
			if len(c.IPs) > 0 && !slices.Contains(c.IPs, ip) {
				c.Outdated = append(c.Outdated, ip)
			}
		}
		slices.SortFunc(c.IPs, func(x, y netip.Addr) int {
			return slices.Index(c.families, familyOf(x)) - slices.Index(c.families, familyOf(y))
		})
	}
	a.released = slices.DeleteFunc(a.released, func(r Release) bool { return a.owners[r.IP] != nil })
	return append([]Release(nil), a.released[max(0, len(a.released)-maxReleased):]...)
}

// wish is a claim's IPs of one family. Each may be the zero one.
type wish struct {
	family            corev1.IPFamily
	had, shown, asked netip.Addr
}

func foreignIPs(rules *Rules, view View) map[netip.Addr]string {
	foreign := map[netip.Addr]string{}
	for _, ip := range view.Members {
		foreign[ip] = "a drover node"
	}
	for _, node := range view.Nodes {
		for _, ip := range nodeIPs(node) {
			foreign[ip] = "the node " + node.Name
		}
	}
	for _, s := range view.Services {
		if !serves(rules.Kubernetes, s) {
			for _, ip := range shownIPs(s) {
				foreign[ip] = "the Service " + nameOf(s)
			}
		}
	}
	return foreign
}

// refusal says why a claim cannot have ip, or "".
func (a *allocator) refusal(c *claim, ip netip.Addr) string {
	switch {
	case !ip.IsValid() || !a.rules.Kubernetes.Grants(ip):
		return "is under neither `pool` nor `on_request`"
	case a.rules.isFloating(ip):
		return "is under `addresses`"
	case a.owners[ip] != nil:
		return unwelcome(c, ip, a.owners[ip])
	case a.foreign[ip] != "" && !slices.Contains(c.had, ip): // a kubelet may take a held IP for its node's
		return "belongs to " + a.foreign[ip]
	}
	return ""
}

// suits reports whether ip is free for the claim, and what it wants.
func (a *allocator) suits(c *claim, w wish, ip netip.Addr) bool {
	wanted := ip == w.asked || !w.asked.IsValid() && (c.unclear || a.rules.Kubernetes.Pool.Contains(ip))
	return wanted && a.refusal(c, ip) == ""
}

// limit names the one that keeps the claim from a further IP, if any.
func (a *allocator) limit(c *claim) string {
	switch {
	case len(c.Ports) > a.listeners:
		return fmt.Sprintf("all Services together have at most %d ports, counting one for each IP", MaxListeners)
	case len(c.IPs) == 0 && a.addresses <= 0:
		return fmt.Sprintf("a cluster has at most %d floating addresses, those under `addresses` included", config.MaxAddresses)
	}
	return ""
}

func (a *allocator) give(c *claim, ip netip.Addr) {
	if a.limit(c) != "" {
		return
	} else if len(c.IPs) == 0 {
		a.addresses--
	}
	a.listeners -= len(c.Ports)
	a.owners[ip], c.IPs = append(a.owners[ip], c), append(c.IPs, ip)
	// A refusal names the same owner, in whichever order they came.
	slices.SortFunc(a.owners[ip], func(x, y *claim) int { return strings.Compare(x.Name, y.Name) })
}

func (a *allocator) noteReleased(last Content) {
	for _, s := range last.Services {
		for _, ip := range s.IPs {
			if a.owners[ip] == nil {
				a.released = append(a.released, Release{s.Name, ip})
			}
		}
	}
}

// giveFree prefers an IP that the claim may share, and then the one that a Service of this
// name had. It takes another's last, as clients and DNS caches may still go there.
func (a *allocator) giveFree(c *claim, w wish) {
	if c.unclear || w.asked.IsValid() {
		return
	}
	try := func(ip netip.Addr) bool {
		ok := familyOf(ip) == w.family && a.suits(c, w, ip)
		if ok {
			a.give(c, ip)
		}
		return ok
	}
	if c.Group != "" && slices.ContainsFunc(slices.SortedFunc(maps.Keys(a.owners), netip.Addr.Compare), try) {
		return
	}
	for _, r := range slices.Backward(a.released) {
		if r.Service == c.Name && try(r.IP) {
			return
		}
	}
	for _, span := range a.rules.Kubernetes.Pool {
		for ip := span.First; familyOf(ip) == w.family && span.Contains(ip); ip = ip.Next() {
			if !slices.ContainsFunc(a.released, func(r Release) bool { return r.IP == ip }) && try(ip) {
				return
			}
		}
	}
	for _, r := range a.released {
		if try(r.IP) {
			return
		}
	}
}

// explain says why a claim lacks what it wants.
func (a *allocator) explain(c *claim) {
	policy := c.object.Spec.IPFamilyPolicy
	needsAll := len(c.IPs) == 0 || policy != nil && *policy == corev1.IPFamilyPolicyRequireDualStack
	for _, family := range c.families {
		switch got, asked := ofFamily(c.IPs, family), ofFamily(c.asked, family); {
		case !got.IsValid() && a.limit(c) != "":
			c.complain(ReasonLimit, "%s", a.limit(c))
		case asked.IsValid() && got != asked:
			c.complain(ReasonAddressRefused, "it asks for %s, which %s", asked, a.refusal(c, asked))
		case !got.IsValid() && needsAll:
			c.complain(ReasonPoolExhausted, "`pool` has no free %s address", family)
		}
	}
}
