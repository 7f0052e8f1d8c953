package config

import (
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// ClusterDNS is what the config says of the DNS pods of a cluster that drover runs.
type ClusterDNS struct {
	Image string // empty: the default
}

func (v value) clusterDNS() *ClusterDNS {
	if v.isOff() {
		return nil
	}
	dns := &ClusterDNS{}
	if v.isOn() {
		return dns
	}
	f := v.optional().fields("off, or a map with image")
	if at := f.get("image"); at.given() {
		dns.Image = at.text("the name of an image of CoreDNS", func(name string) bool {
			return !strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' })
		})
	}
	f.done()
	return dns
}

func (v value) isOn() bool { return v.isWord("on") || v.isWord("true") }

// Ingress is what the config says of the Ingress objects that drover serves.
type Ingress struct {
	Class   string
	Address netip.Addr // zero: any of the pool
}

// ingress is on by itself only in a cluster that drover runs.
func (v value) ingress(k *Kubernetes) *Ingress {
	if v.isOff() || !v.given() && k.Cluster == nil {
		return nil
	}
	in := &Ingress{Class: "drover"}
	if v.given() && !k.ServesLoadBalancers() {
		v.errorf("needs an address; add pool or on_request beside it")
	}
	if v.isOn() {
		return in
	}
	f := v.optional().fields("on, off, or a map with class or address")
	if at := f.get("class"); at.given() {
		in.Class = at.text("the name of an IngressClass", func(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 })
	}
	at := f.get("address")
	if text, ok := at.scalar("an IP of pool or on_request"); ok {
		in.Address, _ = parseIP(text)
		if !k.Grants(in.Address) {
			at.mismatch("an IP of pool or on_request")
		}
	}
	f.done()
	return in
}
