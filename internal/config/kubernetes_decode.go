package config

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"drover/internal/escape"
)

func (d *decoder) kubernetes(v value) {
	if v = v.optional(); !v.given() {
		return
	}
	f := v.fields("a map with api or kubeconfig")
	k := &Kubernetes{Kubeconfig: f.get("kubeconfig").kubeconfig(), Class: "drover"}
	d.cfg.Kubernetes = k
	k.Context, _ = f.get("context").scalar("the name of a context in the kubeconfig")
	k.Spread = f.get("spread").boolean(true)
	k.Pool = f.get("pool").ranges(nil)
	k.OnRequest = f.get("on_request").ranges(k.Pool)
	if at := f.get("class"); at.given() {
		k.Class = at.className()
	}
	k.Classless = f.get("classless").boolean(true)
	k.Via = choice(f.get("via"), ViaAuto, ViaNodePorts, ViaPods, ViaKubeProxy)
	k.Interface = f.get("interface").interfaceName()
	k.Where = f.get("where").selector()
	for _, key := range []string{"class", "classless", "via", "interface", "where"} {
		if at := f.peek(key); at.given() && !f.peek("pool").given() && !f.peek("on_request").given() {
			at.warnf("has no effect: without a pool, no Service is served")
		}
	}
	k.Cluster = f.kubeCluster(k)
	k.Ingress = f.get("ingress").ingress(k)
	if k.Kubeconfig == nil && k.Cluster != nil && !d.excerpt && !d.unwritten {
		k.Kubeconfig, _ = d.bundled(kubeFile(KubeconfigFile), MaxFileSize) // its lack has been reported
	}
	if f.done() && k.Cluster == nil && !f.peek("kubeconfig").given() {
		f.errorf(`the key "kubeconfig" is missing, or "api" for a cluster that drover runs`)
	}
}

// kubeconfig may name a file that is missing: an installer often writes it only
// once the API answers, which may need drover to be running.
func (v value) kubeconfig() *File {
	name, ok := v.filePath()
	if !ok {
		return nil
	}
	f, err := v.d.bundled(name, MaxFileSize)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		f = &File{Path: v.d.resolve(name)}
		v.warnf("%s is missing; each node waits for a file of its own there", f.Path)
	case err != nil:
		v.errorf("%v", err)
	default:
		if f.Data = asUTF8(f.Data); !strings.Contains(string(f.Data), "clusters") {
			v.warnf("%s names no clusters, so it is not a kubeconfig", f.Path)
		}
	}
	return f
}

func (v value) className() string {
	const want = "a loadBalancerClass such as drover or example.com/internal"
	return v.text(want, func(name string) bool { return len(validation.IsQualifiedName(name)) == 0 })
}

// ranges reads a pool, which must not overlap itself or the other.
func (v value) ranges(other Ranges) (ranges Ranges) {
	for _, item := range v.atLeastOne("IP, range or subnet") {
		r, ok := item.poolRange()
		if !ok {
			continue
		}
		all := slices.Concat(other, ranges)
		if i := slices.IndexFunc(all, func(o Range) bool { return o.Contains(r.First) || r.Contains(o.First) }); i >= 0 {
			item.errorf("overlaps %s", all[i])
			continue
		}
		for _, seed := range v.d.cfg.Nodes.Seeds {
			if ip, isIP := parseIP(seed); isIP && r.Contains(ip) {
				item.errorf("holds %s, which is under `nodes`; Services need IPs that no machine has", ip)
				break
			}
		}
		ranges = append(ranges, r)
	}
	return ranges
}

func (v value) poolRange() (r Range, ok bool) {
	const want = "an IP, a range such as 192.0.2.110-192.0.2.119, or a subnet"
	text, ok := v.scalar(want)
	if !ok {
		return r, false
	}
	if prefix, err := netip.ParsePrefix(text); err == nil && !prefix.Addr().Is4In6() {
		r = hostsOf(prefix.Masked())
	} else {
		from, to, isRange := strings.Cut(text, "-")
		r.First, _ = parseIP(strings.TrimSpace(from))
		r.Last = r.First
		if isRange {
			r.Last, _ = parseIP(strings.TrimSpace(to))
		}
	}
	special := func(text string) bool { return r.Contains(netip.MustParseAddr(text)) }
	switch {
	case !r.First.IsValid() || r.First.BitLen() != r.Last.BitLen():
		v.mismatch(want)
	case r.Last.Less(r.First):
		v.errorf("%s ends before it begins", escape.Quote(text))
	case !v.usable(r.First) || !v.usable(r.Last):
	case !r.First.IsGlobalUnicast() || !r.Last.IsGlobalUnicast() ||
		slices.ContainsFunc([]string{"127.0.0.1", "169.254.0.1", "224.0.0.1", "::ffff:0:1", "fe80::1"}, special):
		v.errorf("%s has loopback, link-local or multicast addresses, which no Service can have", escape.Quote(text))
	default:
		return r, true
	}
	return r, false
}

// hostsOf leaves out the ends of what may be a whole link's subnet: its network
// and broadcast addresses, or in IPv6 its routers' anycast address.
func hostsOf(p netip.Prefix) Range {
	last := p.Addr().AsSlice()
	for bit := p.Bits(); bit < 8*len(last); bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	r := Range{First: p.Addr()}
	r.Last, _ = netip.AddrFromSlice(last)
	first := r.First.AsSlice()
	if r.First.Is4() && p.Bits() < 31 {
		if first[3] == 0 {
			r.First = r.First.Next()
		}
		if last[3] == 255 {
			r.Last = r.Last.Prev()
		}
	} else if r.First.Is6() && p.Bits() < 127 && [8]byte(first[8:]) == [8]byte{} {
		r.First = r.First.Next()
	}
	return r
}

// nodeSelector reads which Kubernetes nodes are meant, and returns that in
// Kubernetes' own notation.
func (v value) nodeSelector() string {
	const want = `all, labels such as {role: ingress}, or a selector such as "zone in (a,b),!spot"`
	if v.d.cfg.Kubernetes == nil {
		v.errorf("needs the top-level key kubernetes, with a kubeconfig")
	}
	var (
		selector labels.Selector
		err      error
	)
	if v.isWord("all") {
		return ""
	} else if v.is(mapNode) {
		selector, err = labels.ValidatedSelectorFromSet(labels.Set(v.labels()))
	} else if text, ok := v.scalar(want); ok {
		selector, err = labels.Parse(text)
	} else {
		return ""
	}
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), " (e.g.")
		v.errorf("expected %s: %s", want, escape.Quote(cause))
		return ""
	}
	return selector.String()
}
