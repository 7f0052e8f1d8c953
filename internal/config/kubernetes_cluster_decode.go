package config

import (
	"encoding/json"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"drover/internal/escape"
)

// A tuning is what the config says of one of Kubernetes' programs.
type tuning struct {
	flagsAt value
	flags   Flags
	files   []value
}

// kubeCluster reads the keys of a cluster that drover runs, and notes the services that they stand for.
func (f *fields) kubeCluster(k *Kubernetes) *KubeCluster {
	apiAt := f.get("api")
	only := func(key value) value {
		return key.only(apiAt.given(), "applies only to a cluster that drover runs, which has the key api")
	}
	c := &KubeCluster{API: apiAt.kubeAPI(), Programs: only(f.get("programs")).programsFolder(), gateway: f.d.cfg.Ports.Gateway()}
	podsAt, servicesAt := only(f.get("pods")), only(f.get("services"))
	c.Pods = podsAt.kubeRange(DefaultKubePods, 8, 24)
	c.Services = servicesAt.kubeRange(DefaultKubeServices, 12, 28)
	c.ClusterDNS = only(f.get("cluster_dns")).clusterDNS()
	c.Network = only(f.get("network")).boolean(true)

	plane := only(f.get("control_plane")).optional().fields("a map such as {where: {role: control}}")
	c.ControlPlane = plane.get("where").selector()
	plane.done()

	tunings := map[string]tuning{
		ServiceAPIServer:         only(f.get("apiserver")).onlyTuning(),
		ServiceControllerManager: only(f.get("controller_manager")).onlyTuning(),
		ServiceScheduler:         only(f.get("scheduler")).onlyTuning(),
	}
	if at := only(f.get("kubelet")); !at.isOff() {
		c.Kubelet, tunings[ServiceKubelet] = at.kubelet()
	}
	if at := only(f.get("kube_proxy")); !at.isOff() {
		tunings[ServiceKubeProxy] = at.onlyTuning()
		c.KubeProxy = &KubeProxy{Flags: tunings[ServiceKubeProxy].flags}
	}
	if !apiAt.given() {
		return nil
	}
	podsAt.refuseOverlaps(c.Pods, k)
	servicesAt.refuseOverlaps(c.Services, k)
	if c.Pods.Overlaps(c.Services) {
		f.errorf("the range of pods, %s, overlaps that of services, %s", c.Pods, c.Services)
	}
	c.KeepsEndpoints = c.apiServerFlags().With(tunings[ServiceAPIServer].flags).Last("endpoint-reconciler-type") == "none"
	if c.API.IsValid() {
		apiAt.expandKubernetes(c, tunings)
	}
	return c
}

// isOff reads the switch that may stand in place of a map of settings.
func (v value) isOff() bool { return v.isWord("off") || v.isWord("false") }

func (v value) kubeAPI() netip.AddrPort {
	name, ok := v.scalar("the name of one of `addresses`")
	if !ok {
		return netip.AddrPort{}
	}
	address, known := v.d.cfg.Address(name)
	i := slices.IndexFunc(address.IPs, netip.Addr.Is4)
	switch {
	case !known:
		v.errorf("no address is named %s; expected a name under `addresses`%s", escape.Quote(name), didYouMean(name, v.d.addressNames()))
	case i >= 0:
		return netip.AddrPortFrom(address.IPs[i], KubeAPIPort)
	case len(address.IPs) > 0:
		v.errorf("the address %s needs an IPv4 address, as pods and Services have no others", name)
	}
	return netip.AddrPort{}
}

func (v value) programsFolder() string {
	folder, ok := v.filePath()
	if ok && !strings.HasPrefix(folder, "/") {
		v.mismatch("the absolute path of the folder with Kubernetes' programs")
	}
	return folder
}

// kubeRange reads an IPv4 subnet whose prefix length lies from widest to narrowest.
func (v value) kubeRange(fallback string, widest, narrowest int) netip.Prefix {
	text, ok := v.scalar("a subnet such as " + fallback)
	if !ok {
		return netip.MustParsePrefix(fallback)
	}
	prefix, ok := v.subnet(text)
	switch {
	case !ok:
	case !prefix.Addr().Is4() || !prefix.Addr().IsGlobalUnicast():
		v.mismatch("an IPv4 subnet such as " + fallback)
	case prefix.Bits() < widest || prefix.Bits() > narrowest:
		v.errorf("expected a prefix length from %d to %d, not %d", widest, narrowest, prefix.Bits())
	default:
		return prefix
	}
	return netip.Prefix{}
}

// refuseOverlaps reports the first thing of the config that lies in a range of Kubernetes.
func (v value) refuseOverlaps(subnet netip.Prefix, k *Kubernetes) {
	if what := v.d.within(subnet, k); what != "" {
		v.errorf("%s overlaps %s; give %s a range that nothing else uses", subnet, what, v.key)
	}
}

func (d *decoder) within(subnet netip.Prefix, k *Kubernetes) string {
	for _, seed := range d.cfg.Nodes.Seeds {
		if ip, isIP := parseIP(seed); isIP && subnet.Contains(ip) {
			return "the node " + seed
		}
	}
	for _, a := range d.cfg.Addresses {
		if slices.ContainsFunc(a.IPs, subnet.Contains) {
			return "the address " + a.Name
		}
	}
	for _, r := range slices.Concat(k.Pool, k.OnRequest) {
		if subnet.Contains(r.First) || r.Contains(subnet.Addr()) {
			return "the pool's " + r.String()
		}
	}
	return ""
}

func (v value) onlyTuning() tuning {
	f := v.optional().fields("a map such as {flags: {v: 2}}")
	t := f.tuning()
	f.done()
	return t
}

func (f *fields) tuning() tuning {
	flagsAt := f.get("flags")
	files := f.get("files").optional().entries("a map from where the program finds a file to the file")
	return tuning{flagsAt: flagsAt, flags: flagsAt.flags(), files: files}
}

func (v value) kubelet() (*Kubelet, tuning) {
	f := v.optional().fields("off, or a map such as {config: {maxPods: 200}}")
	t := f.tuning()
	t.refuseIdentityFlags()
	kubelet := &Kubelet{Where: f.get("where").selector(), Flags: t.flags}
	configAt := f.get("config").optional()
	if len(configAt.entries("fields of a KubeletConfiguration, such as {maxPods: 200}")) > 0 {
		kubelet.Config = configAt.node.json()
	}
	f.done()
	return kubelet, t
}

var flagName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*$`)

func (v value) flags() (flags Flags) {
	for _, e := range v.optional().entries("a map from flags to their values, such as {v: 2}") {
		name := strings.TrimLeft(e.key, "-")
		if _, repeated := flags[name]; repeated {
			e.errorf("the flag %s is set twice; give it a list of values", name)
		}
		if !flagName.MatchString(name) {
			e.errorf("expected a flag's name; write {name: value}, not --name=value")
			continue
		}
		if flags == nil {
			flags = Flags{}
		}
		flags[name] = e.flagValues()
	}
	return flags
}

func (v value) flagValues() []string {
	values := []string{}
	for _, item := range v.optional().list() {
		switch {
		case !item.is(scalarNode):
			item.mismatch("a value as on the command line, a list of them, or null")
		case strings.ContainsRune(item.node.text, 0):
			item.errorf("a flag cannot have a NUL character")
		default:
			values = append(values, item.node.text)
		}
	}
	return values
}

// json writes settings that are another program's. A number or a truth value without quotes is no text there.
func (n *node) json() json.RawMessage {
	var data []byte // plain data cannot fail
	switch {
	case n.kind == mapNode:
		object := map[string]json.RawMessage{}
		for _, e := range n.entries {
			object[e.key] = e.node.json()
		}
		data, _ = json.Marshal(object)
	case n.kind == listNode:
		items := []json.RawMessage{}
		for _, e := range n.entries {
			items = append(items, e.node.json())
		}
		data, _ = json.Marshal(items)
	case n.kind != scalarNode:
		data = []byte("null")
	case n.plain && json.Valid([]byte(strings.ToLower(n.text))):
		data = []byte(strings.ToLower(n.text))
	default:
		data, _ = json.Marshal(n.text)
	}
	return data
}
