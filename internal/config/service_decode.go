package config

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"drover/internal/escape"
)

// maxReplicas bounds one service.
const maxReplicas = 10_000

func (d *decoder) services(v value) {
	entries := withBuiltins(d.builtins.services, v.optional().entries("a map from names to services"), "service")
	var names []string
	for _, e := range entries {
		if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, e.key) }) {
			e.errorf("differs from another service only in letter case, which DNS ignores")
		}
		names = append(names, e.key)
	}
	with := map[string]value{}
	read := func(e value) Service {
		f := e.fields("a map with command or image")
		s := Service{Name: e.keyName()}
		with[s.Name] = f.placement(&s, names)
		s.Workload = f.workload()
		f.follow(&s)
		s.Patience = f.get("restart_after").patience(s.ReadyTimeout)
		s.Canary = f.get("canary").canary(s)
		if f.done() && f.index("command") < 0 && f.index("image") < 0 {
			e.errorf("needs the key command, or image")
		}
		if s.Exclusive && (s.Everywhere || s.Replicas > 1) {
			e.warnf("`exclusive` allows one copy of each replica, and this service has several replicas")
		}
		return s
	}
	for _, e := range entries {
		d.cfg.Services = append(d.cfg.Services, d.released(e, read))
	}
	for _, s := range d.cfg.Services {
		d.refuseBadCompany(s, with[s.Name])
	}
	d.limitServices(v)
}

// placement reads where a service's replicas go, and returns its key `with`.
func (f *fields) placement(s *Service, services []string) (withAt value) {
	replicasAt := f.get("replicas")
	if s.Everywhere = replicasAt.isWord("all"); !s.Everywhere {
		if replicasAt.is(scalarNode) && !isDigits(strings.TrimSpace(replicasAt.node.text)) {
			replicasAt.mismatch("a number, or all")
		} else {
			s.Replicas = replicasAt.integer(1, 0, maxReplicas)
		}
	}
	s.Where = f.get("where").selector()
	for _, item := range f.get("spread").atLeastOne("label") {
		if label := item.domain(); slices.Contains(s.Spread, label) && label != "" {
			item.errorf("%s is already in the list", escape.Quote(label))
		} else {
			s.Spread = append(s.Spread, label)
		}
	}
	if s.Spread == nil {
		s.Spread = []string{NodeLabel}
	}
	for _, e := range f.get("max_per").entries("a map such as {node: 1}") {
		if s.MaxPer == nil {
			s.MaxPer = map[string]int{}
		}
		s.MaxPer[e.domainNamed(e.key)] = e.integer(1, 1, maxReplicas)
	}
	majorityAt := f.get("majority")
	if s.Majority = majorityAt.domain(); s.Majority != "" && !s.Everywhere && s.Replicas > 0 && s.Replicas < 3 {
		majorityAt.errorf("needs 3 replicas or more: of %d, whichever %s has one has too many", s.Replicas, s.Majority)
	}
	for _, item := range f.get("conflicts").list() {
		s.Conflicts = append(s.Conflicts, item.conflict(services))
	}
	withAt = f.get("with")
	for _, item := range withAt.list() {
		name := item.name()
		if name != "" && !slices.Contains(services, name) {
			item.errorf("no service is named %s%s", escape.Quote(name), didYouMean(name, services))
		}
		s.With = append(s.With, name)
	}
	s.ReplaceAfter = f.get("replace_after").duration(10*time.Second, 0, 30*day)
	s.ReadyTimeout = f.get("ready_timeout").duration(2*time.Minute, time.Second, day)
	s.MinReady = f.get("min_ready").duration(30*time.Second, 0, day)
	return withAt
}

// domain reads the name of a label by which nodes are grouped.
func (v value) domain() string {
	text, ok := v.scalar("node, or a label's name such as zone")
	if !ok {
		return ""
	}
	return v.domainNamed(text)
}

func (v value) domainNamed(label string) string {
	switch {
	case !isLabelName(label):
		v.errorf("expected node, or a label's name such as zone, not %s", escape.Quote(label))
	case label != NodeLabel && v.d.labelValues[label] == nil && !v.d.warnings.full():
		known := append(slices.Sorted(maps.Keys(v.d.labelValues)), NodeLabel)
		v.warnf("nothing under `labels` gives a node the label %s, so only `drover run --label` can%s", escape.Quote(label), didYouMean(label, known))
	}
	return label
}

func (v value) conflict(services []string) string {
	const want = `a service's name, or a glob such as "db-*"; several go in a list`
	pattern, ok := v.scalar(want)
	switch {
	case !ok:
	case !isName(pattern) && !isGlob(pattern):
		v.mismatch(want)
	case isName(pattern) && !slices.Contains(services, pattern) && !v.d.warnings.full():
		v.warnf("no service is named %s%s", escape.Quote(pattern), didYouMean(pattern, services))
	}
	return pattern
}

func (s Service) shuns(name string) bool {
	return slices.ContainsFunc(s.Conflicts, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // a bad pattern has been reported
		return matched
	})
}

// refuseBadCompany reports a `with` that could never be met.
func (d *decoder) refuseBadCompany(s Service, withAt value) {
	seen := map[string]bool{}
	for queue := slices.Clone(s.With); len(queue) > 0 && !d.errs.full(); queue = queue[1:] {
		other, known := d.cfg.Service(queue[0])
		if !known || seen[other.Name] {
			continue
		}
		seen[other.Name] = true
		switch {
		case other.Name == s.Name:
			withAt.errorf("leads back to %s, so no replica could be the first; say it on one side only", s.Name)
			return
		case s.shuns(other.Name) || other.shuns(s.Name):
			withAt.errorf("puts %s beside %s, which `conflicts` forbids", s.Name, other.Name)
			return
		}
		queue = append(queue, other.With...)
	}
}

// serviceBackend completes b from a service's name and, if given, the name of
// one of its ports.
func (v value) serviceBackend(b Backend, portAt value) []Backend {
	b.Kind, b.Service = BackendService, v.name()
	names := v.d.cfg.serviceNames()
	i := slices.Index(names, b.Service)
	if i < 0 {
		if b.Service != "" {
			v.errorf("no service is named %s%s", escape.Quote(b.Service), didYouMean(b.Service, names))
		}
		return nil
	}
	s := &v.d.cfg.Services[i]
	if len(s.Ports) == 0 {
		v.errorf("the service %s has no port; give it one, such as `port: auto`", s.Name)
		return nil
	}
	port := portAt.portOf(s.Program)
	b.PortName, b.Port = port.Name, port.Number
	if !slices.Contains(s.Balanced, port.Name) {
		s.Balanced = append(s.Balanced, port.Name)
	}
	return []Backend{b}
}

// portOf reads the name or number of one of a program's ports, of which there
// must be some. The default is the first.
func (v value) portOf(p Program) ServicePort {
	text, ok := v.scalar("the name of one of the service's ports")
	var names []string
	for _, port := range p.Ports {
		if !ok || port.Name == text || port.Number != 0 && portText(port.Number) == text {
			return port
		}
		names = append(names, port.Name)
	}
	v.errorf("the service has no port %s; expected %s", escape.Quote(text), oneOf(names))
	return p.Ports[0]
}
