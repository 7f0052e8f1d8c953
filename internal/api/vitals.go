package api

import (
	"net/http"
	"time"

	"drover/internal/notice"
)

// GetVitals describes the node that is asked, and asks no other.
var GetVitals = Route[None, Vitals]{http.MethodGet, "/v1/vitals"}

// Vitals is what one node knows by itself. Its metrics are made of this.
type Vitals struct {
	Cluster  string    `json:"cluster"`
	Node     string    `json:"node"`
	Version  string    `json:"version"`
	Started  time.Time `json:"started"`
	Revision int64     `json:"revision"`
	Condition
	Drained   bool                   `json:"drained"`
	Peers     []PeerVitals           `json:"peers"`
	Addresses []AddressVitals        `json:"addresses"`
	Store     Store                  `json:"store"`
	Role      StoreRole              `json:"store_role"`
	Space     StoreSpace             `json:"store_space,omitzero"`
	Pools     []PoolStats            `json:"pools"`
	DNS       *DNSStats              `json:"dns,omitempty"`
	Services  []Service              `json:"services"`
	Jobs      []Job                  `json:"jobs"`
	Warnings  notice.Warnings        `json:"warnings"`
	Events    map[notice.Kind]uint64 `json:"events"` // how many of each kind, since it started
	// Goroutines counts those of the keeper, the worker and the store, as far as they answer.
	Goroutines map[string]int `json:"goroutines"`

	Kubernetes *Kubernetes `json:"kubernetes,omitempty"` // Watching has at most this node
}

// StoreSpace is the bytes of one node's copy of the store. It is zero without one.
type StoreSpace struct {
	Size  int64 `json:"size"`
	Quota int64 `json:"quota"`
}

// Condition says what is wrong with a node, in words. Each field is empty if
// nothing is.
type Condition struct {
	// Unhealthy is why its data path does not work.
	Unhealthy string `json:"unhealthy,omitempty"`
	// Unready is that, or another reason not to send it clients.
	Unready string `json:"unready,omitempty"`
}

// PeerVitals is another node, as this one hears it.
type PeerVitals struct {
	Name string `json:"name"`
	Up   bool   `json:"up"`
}

// AddressVitals is a floating address, as this node sees it.
type AddressVitals struct {
	Name     string `json:"name"`
	Holder   string `json:"holder"`
	Standbys int    `json:"standbys"`
	Fit      bool   `json:"fit"` // this node
}

// DNSStats counts a name server's answers, since its worker started.
type DNSStats struct {
	Answers map[string]uint64 `json:"answers"` // by response code
	// These count the names that belong to other servers.
	Cached    uint64 `json:"cached"`
	Forwarded uint64 `json:"forwarded"`
}
