package api

import (
	"net/netip"
	"time"
)

// Kubernetes is what the cluster serves for Kubernetes.
type Kubernetes struct {
	// Watching names the nodes that follow the API. With none, what was last
	// known keeps serving.
	Watching []string            `json:"watching"`
	Changed  time.Time           `json:"changed,omitzero"`
	Services []KubernetesService `json:"services"`
	Drains   []KubernetesDrain   `json:"drains,omitempty"`
}

// KubernetesService is a Service of type LoadBalancer. Its address and its
// balancers are listed with the others, under names that begin with its own.
type KubernetesService struct {
	Name   string       `json:"name"` // NAMESPACE/NAME
	IPs    []netip.Addr `json:"ips"`  // none: it is not served
	Ports  []string     `json:"ports"`
	Policy string       `json:"policy"` // externalTrafficPolicy
	Via    string       `json:"via"`
	DNS    []string     `json:"dns,omitempty"`
	Reason string       `json:"reason,omitempty"` // why it is not served as it asks
}

// KubernetesDrain is a Kubernetes node that `drover drain` has cordoned.
type KubernetesDrain struct {
	Node    string `json:"node"`
	Done    bool   `json:"done"`
	Pods    int    `json:"pods"` // that have yet to leave
	Reason  string `json:"reason,omitempty"`
	Blocked bool   `json:"blocked,omitempty"` // an eviction is refused, as by a disruption budget
}
