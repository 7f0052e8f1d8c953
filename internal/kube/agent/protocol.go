// Package agent is the process in which a node talks to Kubernetes. It is a child
// of the keeper, so no cluster's size and no fault in the client can hold up the
// election. It opens none of the node's files,
// and traffic goes on without it.
//
// The keeper writes Orders to its standard input, and reads Messages from its
// standard output, both as JSON.
package agent

import (
	"net/netip"

	"drover/internal/api"
	"drover/internal/kube"
	"drover/internal/kube/addons"
	"drover/internal/kube/enrol"
	"drover/internal/kube/ingress"
	"drover/internal/kube/lb"
	"drover/internal/kube/plane"
	"drover/internal/notice"
)

// Command is the hidden command that runs Serve.
const Command = "kube-process"

// Order replaces those of its parts that are set. The first has all but, perhaps, Credentials.
type Order struct {
	Setup       *Setup       `json:"setup,omitempty"`
	State       *lb.State    `json:"state,omitempty"`
	Cluster     *Cluster     `json:"world,omitempty"`
	Credentials *Credentials `json:"credentials,omitempty"`
	Call        *Call        `json:"call,omitempty"`
}

// Setup is the process's part of the node's config.
type Setup struct {
	Node   string        `json:"node"`
	Digest string        `json:"digest"`
	Rules  *lb.Rules     `json:"rules"`
	Enrol  enrol.Setup   `json:"enrol,omitzero"`
	Stubs  []addons.Stub `json:"stubs,omitempty"`
}

// Credentials are what the keeper has made of the kubeconfig of the config with this Digest.
type Credentials struct {
	Digest     string      `json:"digest"`
	Kubeconfig string      `json:"kubeconfig"` // its path, for messages
	Access     kube.Access `json:"access"`
	Token      string      `json:"token"`
	Problem    string      `json:"problem"` // why there are none
}

// Cluster is the cluster as the keeper sees it.
type Cluster struct {
	Quorum  bool         `json:"quorum"`
	Alive   []string     `json:"alive"` // node names, in the same order everywhere
	Members []netip.Addr `json:"members"`
	Held    []netip.Addr `json:"held"` // the floating IPs that have a holder
	// Addresses are those of all members, by their names.
	Addresses map[string]netip.Addr `json:"addresses,omitempty"`
	// Settled is the digest of the config, once the members run all of Kubernetes' programs as it says.
	Settled string `json:"settled,omitempty"`
	// SealKeys are for the Secrets of Ingresses.
	SealKeys ingress.Keys `json:"seal_keys,omitempty"`
	// Processes are those of the Elected services, by service.
	Processes map[string]plane.Processes `json:"processes,omitempty"`
}

// Message has one of its parts.
type Message struct {
	Report   *Report       `json:"report,omitempty"` // also as a sign of life
	Event    *notice.Event `json:"event,omitempty"`
	Proposal *Proposal     `json:"proposal,omitempty"`
	Reply    *Reply        `json:"reply,omitempty"`
}

// Report is how the node stands with Kubernetes.
type Report struct {
	Watching bool            `json:"watching"`
	Behind   bool            `json:"behind"`  // the State differs from what the API says
	Refused  bool            `json:"refused"` // the API has turned the user away since the last report
	Warnings notice.Warnings `json:"warnings,omitempty"`

	Drains []api.KubernetesDrain `json:"drains,omitempty"`
}

// Proposal asks the keeper to store Next if the store still has Last, and the
// cluster runs the config with this Digest.
type Proposal struct {
	Last   lb.Stamp `json:"last"`
	Next   lb.State `json:"next"`
	Digest string   `json:"digest"`
}
