package config

import (
	"net/netip"
	"slices"
)

// Kubernetes is the cluster's link to one Kubernetes cluster.
type Kubernetes struct {
	// Kubeconfig has no Data if the file did not exist when the config was read.
	Kubeconfig *File
	Context    string // empty: the kubeconfig's current one
	Spread     bool   // keep the workloads that opt in evenly spread

	Pool      Ranges // for any Service of type LoadBalancer
	OnRequest Ranges // only for a Service that asks for one of them
	Class     string // the loadBalancerClass that is served
	Classless bool   // Services with no class are served too
	Via       Via
	Interface string // as in Address
	Where     Selector
	Ingress   *Ingress // nil: off

	Cluster *KubeCluster // nil: something else runs Kubernetes
}

// Via is the way from a Service's address to its pods.
type Via string

// The ways to a Service's pods.
const (
	ViaAuto      Via = "auto"       // node ports, or pods while none of those answers
	ViaNodePorts Via = "node-ports" // which kube-proxy, or its like, serves
	ViaPods      Via = "pods"
	ViaKubeProxy Via = "kube-proxy" // drover only holds the address
)

// ServesLoadBalancers reports whether Services get addresses. k may be nil.
func (k *Kubernetes) ServesLoadBalancers() bool { return k != nil && len(k.Pool)+len(k.OnRequest) > 0 }

// Grants reports whether a Service may have ip.
func (k *Kubernetes) Grants(ip netip.Addr) bool {
	return k.Pool.Contains(ip) || k.OnRequest.Contains(ip)
}

// NodeSelectors lists the selectors of all backends that are Kubernetes nodes.
func (c *Config) NodeSelectors() (selectors []string) {
	for _, balancer := range c.Balancers {
		for _, pool := range balancer.Pools() {
			for _, b := range pool.Backends {
				if b.Kind == BackendKubernetes {
					selectors = append(selectors, b.NodeSelector)
				}
			}
		}
	}
	slices.Sort(selectors)
	return slices.Compact(selectors)
}

// Range is the IPs from First to Last, which are of one family.
type Range struct{ First, Last netip.Addr }

// Contains reports whether ip is in the range.
func (r Range) Contains(ip netip.Addr) bool {
	return ip.Zone() == "" && r.First.Compare(ip) <= 0 && ip.Compare(r.Last) <= 0
}

func (r Range) String() string {
	if r.First == r.Last {
		return r.First.String()
	}
	return r.First.String() + "-" + r.Last.String()
}

// Ranges is a set of IPs, in the order written.
type Ranges []Range

// Contains reports whether ip is in one of the ranges.
func (rs Ranges) Contains(ip netip.Addr) bool {
	return slices.ContainsFunc(rs, func(r Range) bool { return r.Contains(ip) })
}
