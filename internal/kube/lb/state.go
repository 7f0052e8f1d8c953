// Package lb decides what drover serves for Kubernetes: which address each
// Service of type LoadBalancer has, and which hosts stand behind it. It does no
// I/O and reads no clock.
//
//	Plan      what the API says, and the last State -> the next State
//	Extend    a config and a State -> the config that a node runs
//	Statuses  a State -> what is to be written back to the Services
package lb

import (
	"fmt"
	"net/netip"
	"reflect"
	"time"

	"drover/internal/config"
	"drover/internal/kube/ingress"
	"drover/internal/phrase"
)

// Format rises only when State changes by more than added fields.
const Format = 1

// State is all that the traffic plane needs of Kubernetes. It is one record in
// the store, and on every node's disk.
type State struct {
	Format int `json:"format"`
	Stamp
	Content
}

// Stamp tells one write of the State from any other.
type Stamp struct {
	Serial  int64  `json:"serial"`
	Node    string `json:"node"`    // that wrote it
	Session string `json:"session"` // of watching the API, on that node
	Unix    int64  `json:"time"`
}

// Time is when the State was written, or zero if it never was.
func (s Stamp) Time() time.Time {
	if s.Serial == 0 {
		return time.Time{}
	}
	return time.Unix(s.Unix, 0)
}

// Content has no empty lists but nil ones, so that it equals its copy from JSON.
type Content struct {
	Services []Service         `json:"services,omitempty"` // the oldest first
	Selected map[string][]Host `json:"selected,omitempty"` // Kubernetes nodes, by selector
	Released []Release         `json:"released,omitempty"` // the oldest first
	// Hosted has the backends' IPs on each of drover's own nodes, by its address.
	Hosted  map[netip.Addr][]netip.Addr `json:"hosted,omitempty"`
	Ingress ingress.Table               `json:"ingress,omitzero"`
}

// Equal reports whether nothing differs.
func (c Content) Equal(other Content) bool { return reflect.DeepEqual(c, other) }

// Release is an IP that a Service had, and that is free now.
type Release struct {
	Service string     `json:"service"`
	IP      netip.Addr `json:"ip"`
}

// Service is a Service of type LoadBalancer that is drover's to serve.
type Service struct {
	Name  string       `json:"name"` // NAMESPACE/NAME
	Class string       `json:"class,omitempty"`
	IPs   []netip.Addr `json:"ips,omitempty"` // its primary family's first; none: not served
	// Outdated are other IPs that its status has yet to be rid of.
	Outdated []netip.Addr `json:"outdated,omitempty"`
	Problem  Problem      `json:"problem,omitzero"`
	Group    string       `json:"group,omitempty"` // of the Services that may share an IP
	Options
	Local      bool   `json:"local,omitempty"` // externalTrafficPolicy
	HealthPort uint16 `json:"health_port,omitempty"`
	Affinity   bool   `json:"affinity,omitempty"`
	Ports      []Port `json:"ports,omitempty"`
	Nodes      []Host `json:"nodes,omitempty"` // whose node ports are used

	AffinitySeconds int32 `json:"affinity_seconds,omitempty"`
}

// Options are the settings of a Service that may be written wrongly.
type Options struct {
	Via       config.Via          `json:"via"`
	SendProxy config.ProxyVersion `json:"send_proxy,omitempty"`
	Allow     config.Subnets      `json:"allow,omitempty"`
}

// Problem is why a Service is not served as it asks.
type Problem struct {
	Reason  string `json:"reason"` // one of the Reason constants
	Message string `json:"message"`
}

// The reasons in a Service's condition.
const (
	ReasonServed         = "Served"
	ReasonNoHolder       = "NoHolder"
	ReasonInvalid        = "InvalidSetting"
	ReasonAddressRefused = "AddressRefused"
	ReasonPoolExhausted  = "PoolExhausted"
	ReasonNoPool         = "NoPool"
	ReasonLimit          = "LimitReached"
	ReasonPortRefused    = "PortRefused"
)

// complain notes a problem, unless the Service has one.
func (s *Service) complain(reason, format string, args ...any) {
	if s.Problem.Reason == "" {
		s.Problem = Problem{reason, fmt.Sprintf(format, args...)}
	}
}

// Port is one port of a Service.
type Port struct {
	Protocol config.Protocol `json:"protocol"`
	Number   uint16          `json:"number"`
	NodePort uint16          `json:"node_port,omitempty"`
	Pods     []Pod           `json:"pods,omitempty"`
	TakenBy  string          `json:"taken_by,omitempty"` // another Service on the same IP
	// Indirect says that the node reaches too few of the pods, so that node ports come first. On sets it.
	Indirect bool `json:"indirect,omitempty"`
}

func (p Port) String() string { return fmt.Sprintf("%d/%s", p.Number, p.Protocol) }

// Pod is an endpoint that takes new connections.
type Pod = netip.AddrPort

// Host is a Kubernetes node.
type Host struct {
	Name string     `json:"name"`
	Addr netip.Addr `json:"addr"`
	Pods int        `json:"pods,omitempty"` // of a Service with the policy Local
}

func (c Content) service(name string) Service {
	for _, s := range c.Services {
		if s.Name == name {
			return s
		}
	}
	return Service{}
}

func listIPs(ips []netip.Addr) string { return phrase.Join(ips, " and ") }
