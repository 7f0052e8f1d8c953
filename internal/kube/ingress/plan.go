package ingress

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"drover/internal/config"
	"drover/internal/kube"
)

// The reasons of Events.
const (
	reasonAddress = "NoAddress"
	reasonHost    = "HostRefused"
	reasonPath    = "PathRefused"
	reasonBackend = "BackendNotFound"
	reasonSecret  = "SecretUnusable"
	reasonLimit   = "LimitReached"
	reasonInvalid = "InvalidSetting"
)

// View is what the API says.
type View struct {
	Ingresses []*networkingv1.Ingress // as OfClass gives them
	Services  []*corev1.Service
	Secrets   []*corev1.Secret
	// Pods lists the endpoints of a Service's port that take new requests.
	Pods      func(*corev1.Service, corev1.ServicePort) []netip.AddrPort
	NoAddress string // why there is none, or ""
	Keys      Keys
}

type planner struct {
	View
	last, next Table
	services   map[string]*corev1.Service
}

// Plan returns what is to follow last. Given its own result, it changes nothing.
//
// What a namespace has in last, it keeps for as long as it asks for it. Age decides only
// among newcomers, or an edit of an old Ingress could take anything from a younger one.
func Plan(view View, last Table) Table {
	p := &planner{View: view, last: last, services: byName(view.Services)}
	p.grantHosts()
	p.grantRules()
	p.grantCertificates()
	if view.NoAddress != "" {
		for _, object := range view.Ingresses {
			p.complain(object, reasonAddress, "it has no address: %s", view.NoAddress)
		}
	}
	p.next.Complaints = foremost(p.next.Complaints)
	return p.next
}

func byName[T kube.Object](objects []T) map[string]T {
	named := make(map[string]T, len(objects))
	for _, object := range objects {
		named[object.GetNamespace()+"/"+object.GetName()] = object
	}
	return named
}

// incumbentsFirst keeps the order otherwise.
func incumbentsFirst[T any](items []T, isIncumbent func(T) bool) []T {
	var first, rest []T
	for _, item := range items {
		if isIncumbent(item) {
			first = append(first, item)
		} else {
			rest = append(rest, item)
		}
	}
	return append(first, rest...)
}

func (p *planner) complain(object *networkingv1.Ingress, reason, format string, args ...any) {
	p.next.Complaints = append(p.next.Complaints, complaint(object, reason, format, args...))
}

func complaint(object *networkingv1.Ingress, reason, format string, args ...any) kube.Complaint {
	return kube.Complaint{
		About:  corev1.ObjectReference{APIVersion: "networking.k8s.io/v1", Kind: "Ingress", Namespace: object.Namespace, Name: object.Name, UID: object.UID},
		Reason: reason, Message: fmt.Sprintf(format, args...),
	}
}

// foremost keeps each Ingress's first complaint before any one's second.
func foremost(all []kube.Complaint) (kept []kube.Complaint) {
	slices.SortFunc(all, func(a, b kube.Complaint) int {
		return cmp.Or(cmp.Compare(a.About.Namespace, b.About.Namespace), cmp.Compare(a.About.Name, b.About.Name), cmp.Compare(a.Message, b.Message))
	})
	var rounds [maxComplaintsEach][]kube.Complaint
	count := map[corev1.ObjectReference]int{}
	for _, c := range slices.Compact(all) {
		if n := count[c.About]; n < maxComplaintsEach {
			rounds[n], count[c.About] = append(rounds[n], c), n+1
		}
	}
	kept = slices.Concat(rounds[:]...)
	return kept[:min(len(kept), maxComplaints)]
}

// hostsOf lists those that an Ingress asks for. Beside rules with hosts, a wildcard under
// tls only says what the certificate is good for: many namespaces may have a copy of it.
func hostsOf(object *networkingv1.Ingress) (hosts []string) {
	for _, rule := range object.Spec.Rules {
		if rule.Host != "" {
			hosts = append(hosts, rule.Host)
		}
	}
	hasOwn := len(hosts) > 0
	for _, entry := range object.Spec.TLS {
		for _, host := range entry.Hosts {
			if host != "" && (!hasOwn || !isWildcard(host)) {
				hosts = append(hosts, host)
			}
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

func (p *planner) grantHosts() {
	type claim struct {
		*networkingv1.Ingress
		host string
	}
	var claims []claim
	for _, object := range p.Ingresses {
		for _, host := range hostsOf(object) {
			claims = append(claims, claim{object, host})
		}
	}
	had := func(c claim) bool { return p.last.Hosts[c.host].Namespace == c.Namespace }
	holder := func(c claim) string {
		if owner := p.next.Hosts[c.host].Namespace; owner != "" || had(c) {
			return owner
		}
		return p.next.Hosts[config.WildcardFor(c.host)].Namespace
	}
	for _, c := range incumbentsFirst(claims, had) {
		if owner := holder(c); (owner == "" || owner == c.Namespace) && len(p.next.Hosts) < MaxHosts {
			put(&p.next.Hosts, c.host, Host{Namespace: c.Namespace})
		}
	}
	for _, c := range claims {
		switch owner := holder(c); {
		case p.owns(c.Namespace, c.host):
		case owner != "" && owner != c.Namespace:
			p.complain(c.Ingress, reasonHost, "the host %s belongs to the namespace %s", c.host, owner)
		default:
			p.complain(c.Ingress, reasonLimit, "the host %s is not served: all Ingresses together have at most %d hosts", c.host, MaxHosts)
		}
	}
}

func (p *planner) owns(namespace, host string) bool {
	return host == "" || p.next.Hosts[host].Namespace == namespace
}

// AnnotationRedirect with the value https sends an Ingress's plain requests to HTTPS.
const AnnotationRedirect = "drover/redirect"

// A request is a rule as an Ingress has it.
type request struct {
	Rule
	object  *networkingv1.Ingress
	backend networkingv1.IngressBackend
}

func (p *planner) requestsOf(object *networkingv1.Ingress) (requests []request) {
	redirect := object.Annotations[AnnotationRedirect]
	if redirect != "" && redirect != "https" {
		p.complain(object, reasonInvalid, "%s is %.40q; expected https", AnnotationRedirect, redirect)
	}
	add := func(match Match, backend networkingv1.IngressBackend) {
		if p.owns(object.Namespace, match.Host) {
			rule := Rule{Namespace: object.Namespace, Ingress: object.Name, Match: match, Redirect: redirect == "https"}
			requests = append(requests, request{rule, object, backend})
		}
	}
	rest := Default
	if len(object.Spec.Rules) > 0 && !slices.ContainsFunc(object.Spec.Rules, func(r networkingv1.IngressRule) bool { return r.Host == "" }) {
		rest = Spare
	}
	for _, rule := range object.Spec.Rules {
		for _, path := range cmp.Or(rule.HTTP, &networkingv1.HTTPIngressRuleValue{}).Paths {
			match, why := matchOf(rule.Host, path)
			if why != "" {
				p.complain(object, reasonPath, "the path %.80q is not served: %s", path.Path, why)
				continue
			}
			add(match, path.Backend)
		}
	}
	if backend := object.Spec.DefaultBackend; backend != nil {
		for _, host := range hostsOf(object) {
			add(Match{Host: host, Kind: Default}, *backend)
		}
		add(Match{Kind: rest}, *backend)
	}
	return requests
}

// matchOf takes the type ImplementationSpecific for Prefix.
func matchOf(host string, path networkingv1.HTTPIngressPath) (match Match, refusal string) {
	switch kind := *cmp.Or(path.PathType, new(networkingv1.PathTypeImplementationSpecific)); {
	case len(path.Path) > maxPath:
		return match, fmt.Sprintf("a path has at most %d bytes", maxPath)
	case kind == networkingv1.PathTypeExact:
		return Match{host, Exact, path.Path}, ""
	case kind != networkingv1.PathTypePrefix && strings.ContainsAny(path.Path, "*(|$"):
		return match, "drover knows no patterns; write a plain path with the pathType Prefix or Exact"
	}
	return Match{host, Prefix, strings.TrimRight(path.Path, "/")}, ""
}

func (p *planner) grantRules() {
	var requests []request
	for _, object := range p.Ingresses {
		requests = append(requests, p.requestsOf(object)...)
	}
	had, granted := map[Match]string{}, map[Match]Rule{}
	for _, rule := range p.last.Rules {
		had[rule.Match] = rule.Namespace
	}
	requests = incumbentsFirst(requests, func(r request) bool { return had[r.Match] == r.Namespace })
	var kept []request
	for _, r := range requests {
		switch other, taken := granted[r.Match]; {
		case taken && (r.Kind == Spare || other.Namespace == r.Namespace && other.Ingress == r.Ingress):
		case taken:
			p.complain(r.object, reasonPath, "%s is served by the Ingress %s/%s", r.Match, other.Namespace, other.Ingress)
		case len(kept) >= MaxRules:
			p.complain(r.object, reasonLimit, "%s is not served: all Ingresses together have at most %d paths", r.Match, MaxRules)
		default:
			granted[r.Match], kept = r.Rule, append(kept, r)
		}
	}
	p.grantPools(kept)
	slices.SortFunc(p.next.Rules, precedence)
}

func (m Match) String() string {
	host := cmp.Or(m.Host, "any host")
	if m.Kind.isDefault() {
		return "the default backend of " + host
	}
	return fmt.Sprintf("the path %q of %s", cmp.Or(m.Path, "/"), host)
}

// precedence puts paths before defaults, then narrow hosts first, then long paths, then exact ones.
func precedence(a, b Rule) int {
	rank := func(r Rule) int { return slices.Index([]Kind{Exact, Prefix, Default, Spare}, r.Kind) }
	return cmp.Or(
		cmp.Compare(max(rank(a), 1), max(rank(b), 1)), cmp.Compare(breadth(a.Host), breadth(b.Host)), cmp.Compare(a.Host, b.Host),
		cmp.Compare(len(b.Path), len(a.Path)), cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Path, b.Path))
}
