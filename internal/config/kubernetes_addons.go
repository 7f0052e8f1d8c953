package config

import "strings"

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
