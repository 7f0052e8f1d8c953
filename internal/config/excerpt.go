package config

import (
	"maps"
	"slices"
)

// An Excerpt is the part of a bundle that balancers and DNS are made from. It lacks the
// credentials of all else, whether those are written in the config or in files.
type Excerpt struct {
	Name     string            `json:"name"`
	Settings setting           `json:"settings"`
	Files    map[string][]byte `json:"files,omitempty"`
	Bare     bool              `json:"bare,omitempty"`
	// Ports are those of each service, of which nothing else is told.
	Ports map[string][]ServicePort `json:"ports,omitempty"`
}

// A setting is an entry of the tree, as it travels.
type setting struct {
	Key   string    `json:"key,omitempty"`
	Kind  nodeKind  `json:"kind"`
	Text  string    `json:"text,omitempty"`
	Items []setting `json:"items,omitempty"`
}

// What an Excerpt keeps. A new key stays out until it is listed here.
var (
	excerptKeys = []string{
		"cluster", "secret_file", "network", "nodes", "port", "drain_timeout", "labels", "addresses", "kubernetes", "balancers", "dns",
	}
	excerptAddressKeys = []string{"ip", "interface", "where"}
	// These are emptied, as flags may hold credentials.
	excerptlessKubernetesKeys = []string{"apiserver", "controller_manager", "scheduler", "kubelet", "kube_proxy"}
)

// Excerpt takes that part from the bundle that c was parsed from.
func (c *Config) Excerpt(b Bundle, base string) (Excerpt, error) {
	d := newDecoder(b.Name, base)
	root, at := d.tree(b.Main)
	if root == nil {
		return Excerpt{}, d.errs.sorted()
	}
	e := Excerpt{Name: b.Name, Settings: settingOf(entry{at: at, node: root}), Files: b.Files, Bare: b.Bare, Ports: map[string][]ServicePort{}}
	e.Settings.keep(excerptKeys)
	for _, section := range e.Settings.Items {
		for i := range section.Items {
			switch item := &section.Items[i]; {
			case section.Key == "addresses":
				item.keep(excerptAddressKeys)
			case section.Key == "kubernetes" && item.Key == "kubeconfig":
				item.Text = "/nonexistent/kubeconfig" // which is allowed to be missing
			case section.Key == "kubernetes" && slices.Contains(excerptlessKubernetesKeys, item.Key):
				*item = setting{Key: item.Key}
			}
		}
	}
	for _, s := range c.Services {
		e.Ports[s.Name] = s.Ports
	}
	d = e.decode(base)
	e.Files = d.bundle.Files // those that it has read
	_, err := d.result()
	return e, err
}

// Parse gives the balancers and DNS of the whole bundle. It does not touch the disk.
func (e Excerpt) Parse(base string) (*Config, error) { return e.decode(base).result() }

func (e Excerpt) decode(base string) *decoder {
	d := bundleDecoder(Bundle{Name: e.Name, Files: e.Files, Bare: e.Bare}, base)
	d.excerpt = true
	for _, name := range slices.Sorted(maps.Keys(e.Ports)) {
		d.cfg.Services = append(d.cfg.Services, Service{Name: name, Workload: Workload{Program: Program{Ports: e.Ports[name]}}})
	}
	d.decodeTree(e.Settings.entry().node, position{})
	return d
}

func settingOf(e entry) setting {
	s := setting{Key: e.key, Kind: e.node.kind, Text: e.node.text}
	for _, item := range e.node.entries {
		s.Items = append(s.Items, settingOf(item))
	}
	return s
}

func (s setting) entry() entry {
	n := &node{kind: s.Kind, text: s.Text}
	for _, item := range s.Items {
		n.entries = append(n.entries, item.entry())
	}
	return entry{key: s.Key, node: n}
}

// keep removes a map's other keys.
func (s *setting) keep(keys []string) {
	if s.Kind == mapNode {
		s.Items = slices.DeleteFunc(s.Items, func(item setting) bool { return !slices.Contains(keys, item.Key) })
	}
}
