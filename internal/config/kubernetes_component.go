package config

import (
	"crypto/x509"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"

	"drover/internal/escape"
)

// This file turns a cluster that drover runs into ordinary services and a balancer, as
// if the config had them. Nodes of different releases compare the services' digests, so
// a revision must give the same services in every release: a changed default needs a
// key that asks for it.

// A component is one of Kubernetes' programs, as a service on every node of where.
type component struct {
	name    string
	command []string
	where   Selector
	port    string
	// files names the config's files, and made has the content of others. Both are by
	// where the replica finds them.
	files, made map[string]string
	settings    string   // its other keys, as YAML
	program     string   // as Workload.Versioned
	follows     []string // as in Service
}

// versionedKey holds a component's program within its definition, so that a rollback brings that back too.
const versionedKey = "versioned"

// follow reads what only a component says of its service.
func (f *fields) follow(s *Service) {
	p, isComponent := f.d.builtins.components[s.Name]
	s.Follows = p.follows
	if at := f.peek(versionedKey); isComponent && at.given() {
		f.known = append(f.known, versionedKey)
		s.Versioned = at.node.text
	}
}

// builtins are the entries that drover adds to the config's sections.
type builtins struct {
	services, balancers []value
	components          map[string]component
}

// expandKubernetes takes the key api, where all that it adds seems to be written.
func (v value) expandKubernetes(c *KubeCluster, tunings map[string]tuning) {
	d := v.d
	if d.unwritten {
		return
	}
	if !d.excerpt {
		components := slices.Concat(c.controlPlane(tunings), c.nodeComponents(), c.podRoutes())
		if !v.hasKubeFiles(components) {
			return
		}
		d.builtins.components = map[string]component{}
		for _, p := range components {
			d.builtins.components[p.name] = p
			d.builtins.services = append(d.builtins.services, v.builtin(p.name, v.service(p, tunings[p.name].files)))
		}
		v.checkAPICertificate(c, tunings[ServiceAPIServer])
	}
	d.builtins.balancers = []value{v.builtin(BalancerKubeAPI, v.parsed(apiBalancer(v.node.text)))}
}

// builtin is an entry of a section.
func (v value) builtin(name string, n *node) value {
	return value{d: v.d, node: n, key: name, path: keyPath("kubernetes", strings.ReplaceAll(name, "-", "_")), at: v.at}
}

// withBuiltins puts drover's entries before those of a section, whose names must differ.
func withBuiltins(own, written []value, kind string) []value {
	written = slices.DeleteFunc(written, func(e value) bool {
		clashes := slices.ContainsFunc(own, func(b value) bool { return strings.EqualFold(b.key, e.key) })
		if clashes {
			e.errorf("kubernetes.api on line %d brings a %s of this name; remove this one, or rename it if it is something else", own[0].at.line, kind)
		}
		return clashes
	})
	return slices.Concat(own, written)
}

// hasKubeFiles reports only the first file that is lacking, as one command makes them all.
func (v value) hasKubeFiles(components []component) bool {
	names := []string{kubeFile(KubeconfigFile), kubeFile("check.crt"), kubeFile("check.key")}
	for _, p := range components {
		names = append(names, slices.Sorted(maps.Values(p.files))...)
	}
	whole := true
	for _, name := range names {
		if _, err := v.d.bundled(name, MaxFileSize); err != nil && whole {
			v.errorf("%v; copy %s/ from a node that has it, or complete it with `drover kube certs %s`", err, KubePKI, ShellWord(v.d.resolve(KubePKI)))
			whole = false
		}
	}
	return whole
}

// checkAPICertificate refuses a certificate by which kubelets or pods could not reach the API.
func (v value) checkAPICertificate(c *KubeCluster, t tuning) {
	name := kubeFile("apiserver.crt")
	blocks, _ := pemBlocks(asUTF8(v.d.bundle.Files[name]))
	_, replaced := t.flags["tls-cert-file"]
	replaced = replaced || slices.ContainsFunc(t.files, func(e value) bool { return e.key == "apiserver.crt" })
	if replaced || len(blocks) == 0 || !c.Services.IsValid() {
		return
	}
	cert, err := x509.ParseCertificate(blocks[0].Bytes)
	if err != nil || !slices.Contains(cert.DNSNames, "kubernetes") {
		return // it is none of drover's making
	}
	for _, ip := range []netip.Addr{c.API.Addr(), c.APIServiceAddr()} {
		if cert.VerifyHostname(ip.String()) != nil {
			v.errorf("%s is not valid for %s; run `drover kube certs %s --address %s --service-range %s`",
				v.d.resolve(name), ip, ShellWord(v.d.resolve(KubePKI)), c.API.Addr(), c.Services)
			return
		}
	}
}

func kubeFile(name string) string { return path.Join(KubePKI, name) }

// kubeFiles gives a component files of the folder KubePKI, under their own names.
func kubeFiles(names ...string) map[string]string {
	files := map[string]string{}
	for _, name := range names {
		files[name] = kubeFile(name)
	}
	return files
}

// service writes a component as a service. The user's files win over its own.
func (v value) service(p component, own []value) *node {
	s := v.parsed("replicas: all\n" + p.settings)
	command := &node{kind: listNode}
	for _, word := range p.command {
		command.put("", v.at, textNode(word))
	}
	s.put("command", v.at, command)
	if p.program != "" {
		s.put(versionedKey, v.at, textNode(p.program))
	}
	if p.port != "" {
		s.put("port", v.at, textNode(p.port))
	}
	if len(p.where) > 0 {
		s.put("where", v.at, v.textMap(p.where, scalarNode))
	}
	files := v.textMap(p.files, scalarNode)
	files.entries = append(files.entries, v.textMap(p.made, contentNode).entries...)
	for _, e := range own {
		files.put(e.key, e.at, e.node)
	}
	s.put("files", v.at, files)
	return s
}

func textNode(text string) *node { return &node{kind: scalarNode, text: text} }

func (v value) textMap(texts map[string]string, kind nodeKind) *node {
	m := &node{kind: mapNode}
	for _, key := range slices.Sorted(maps.Keys(texts)) {
		m.put(key, v.at, &node{kind: kind, text: texts[key]})
	}
	return m
}

// put adds an item to a list, or sets a map's key.
func (n *node) put(key string, at position, child *node) {
	n.entries = slices.DeleteFunc(n.entries, func(e entry) bool { return n.kind == mapNode && e.key == key })
	n.entries = append(n.entries, entry{key, at, child})
}

// parsed reads YAML of drover's own, and places all of it at v.
func (v value) parsed(text string) *node {
	var errs report
	root := buildTree(parseYAML([]byte(text), &errs), &errs)
	if errs.count > 0 {
		v.errorf("drover's own settings are wrong: %s", escape.Printable(errs.list[0].Message))
		return &node{kind: mapNode}
	}
	root.moveTo(v.at)
	return root
}

func (n *node) moveTo(at position) {
	for i := range n.entries {
		n.entries[i].at = at
		n.entries[i].node.moveTo(at)
	}
}
