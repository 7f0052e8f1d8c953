package lb

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"drover/internal/config"
)

// AnnotationShare lets the Services that give it the same value have one IP.
const AnnotationShare = "drover/share"

var shareAnnotations = []string{AnnotationShare, "metallb.io/allow-shared-ip", "metallb.universe.tf/allow-shared-ip"}

// shareKey is the value of a Service's annotation for sharing, or "".
func shareKey(object *corev1.Service) string {
	_, value := firstAnnotation(object, shareAnnotations)
	return value
}

// group is the same for Services that may share an IP, and "" for one that shares none.
// An address that follows a Service's pods can serve only Services of those same pods.
func (c *claim) group() string {
	key := shareKey(c.object)
	if key == "" {
		return ""
	}
	follows := ""
	if c.Local && c.Via == config.ViaKubeProxy {
		follows = c.object.Namespace + "/" + labels.Set(c.object.Spec.Selector).String()
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", key, follows))
	return fmt.Sprintf("%x", sum[:12])
}

// unwelcome says why a claim cannot join the owners of an IP, or "".
func unwelcome(c *claim, ip netip.Addr, owners []*claim) string {
	for _, owner := range owners {
		belongs := "belongs to the Service " + owner.Name
		clash := slices.IndexFunc(c.Ports, func(p Port) bool { return slices.ContainsFunc(owner.Ports, p.same) })
		switch {
		case c.Group == "" || shareKey(c.object) != shareKey(owner.object):
			return belongs + "; to share it, give both the annotation " + AnnotationShare + " with one value"
		case c.Group != owner.Group:
			return belongs + "; with the policy Local via kube-proxy, only Services with one selector can share it"
		case slices.Contains(c.had, ip) && slices.Contains(owner.had, ip):
			// An edit of ports costs no address: settlePorts refuses the new port alone.
		case clash >= 0:
			return fmt.Sprintf("%s, and both have the port %s", belongs, c.Ports[clash])
		}
	}
	return ""
}

func (p Port) same(other Port) bool { return p.Protocol == other.Protocol && p.Number == other.Number }

// settlePorts gives each port of an IP to one Service: to that which has served it, or else the oldest.
func settlePorts(claims []*claim, last Content) {
	users := map[config.Endpoint]string{}
	take := func(c *claim, p *Port) {
		at := func(ip netip.Addr) config.Endpoint {
			return config.Endpoint{Protocol: p.Protocol, Addr: netip.AddrPortFrom(ip, p.Number)}
		}
		for _, ip := range c.IPs {
			if user := users[at(ip)]; user != "" && user != c.Name {
				p.TakenBy = user
				return
			}
		}
		for _, ip := range c.IPs {
			users[at(ip)] = c.Name
		}
	}
	for _, served := range []bool{true, false} {
		for _, c := range claims {
			before := last.service(c.Name).Ports
			for i, p := range c.Ports {
				if served == slices.ContainsFunc(before, func(was Port) bool { return was.same(p) && was.TakenBy == "" }) {
					take(c, &c.Ports[i])
				}
			}
		}
	}
}

// firstAnnotation finds the first of some annotations that is not blank.
func firstAnnotation(object *corev1.Service, keys []string) (key, value string) {
	for _, key := range keys {
		if value := strings.TrimSpace(object.Annotations[key]); value != "" {
			return key, value
		}
	}
	return "", ""
}
