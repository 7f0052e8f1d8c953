// Package ingress decides how Ingress objects are served. It does no I/O and reads no clock.
//
//	Plan      what the API says, and the last Table -> the next Table
//	Balancer  a Table -> the routes and certificates of an HTTP balancer
//	Statuses  a Table -> what is to be written back to the Ingresses
package ingress

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"drover/internal/config"
	"drover/internal/kube"
)

// The limits keep a Table within one record of the store.
const (
	MaxHosts = 256
	MaxRules = 512
	MaxPools = 256
	maxPath  = 256
	// These count the bytes of certificates and their keys.
	maxSecret, maxSecrets = 32 << 10, 384 << 10

	maxComplaints, maxComplaintsEach = 128, 8
)

// Table is all that the traffic plane needs of the Ingresses. It has no empty lists or
// maps but nil ones, so that it equals its copy from JSON.
type Table struct {
	Hosts      map[string]Host             `json:"hosts,omitempty"`
	Rules      []Rule                      `json:"rules,omitempty"`    // by precedence
	Pools      map[string][]netip.AddrPort `json:"pools,omitempty"`    // the pods of each NAMESPACE/SERVICE:PORT
	Secrets    map[string]Sealed           `json:"secrets,omitempty"`  // by NAMESPACE/NAME
	Fallback   string                      `json:"fallback,omitempty"` // the Secret for names that are no host
	Complaints []kube.Complaint            `json:"complaints,omitempty"`
	Lapses     []Lapse                     `json:"lapses,omitempty"`
}

// A Lapse is a complaint that holds from a time on. Each node judges that by its own
// clock, so clocks that disagree do not make nodes write the Table back and forth.
type Lapse struct {
	Unix int64 `json:"time"`
	kube.Complaint
}

// ComplaintsAt lists all that hold at a time.
func (t Table) ComplaintsAt(now time.Time) []kube.Complaint {
	all := slices.Clone(t.Complaints)
	for _, lapse := range t.Lapses {
		if lapse.Unix < now.Unix() {
			all = append(all, lapse.Complaint)
		}
	}
	return all
}

// Host is a name, or a wildcard for one label, that belongs to a namespace.
type Host struct {
	Namespace string `json:"namespace"`
	Secret    string `json:"secret,omitempty"`
}

// Rule is a path or the default backend of an Ingress.
type Rule struct {
	Namespace string `json:"namespace"`
	Ingress   string `json:"ingress"`
	Match
	Pool     string `json:"pool,omitempty"`     // empty: there is no such backend
	Redirect bool   `json:"redirect,omitempty"` // to HTTPS
}

// Match is the requests that a Rule takes. No two rules have the same.
type Match struct {
	Host string `json:"host,omitempty"`
	Kind Kind   `json:"kind"`
	Path string `json:"path,omitempty"` // a prefix has no final slash
}

// Kind is how a Match judges a path.
type Kind string

// The kinds of Match.
const (
	Exact   Kind = "exact"
	Prefix  Kind = "prefix"
	Default Kind = "default"
	// Spare is the default backend of an Ingress whose rules all name hosts. It gets the
	// requests for other hosts as well, unless some Ingress asks for those.
	Spare Kind = "spare"
)

func (k Kind) isDefault() bool { return k == Default || k == Spare }

// breadth orders a name before a wildcard, and that before no host.
func breadth(host string) int {
	switch {
	case host == "":
		return 2
	case isWildcard(host):
		return 1
	}
	return 0
}

func isWildcard(host string) bool { return strings.HasPrefix(host, "*.") }

// covers reports whether what is said of one host holds for another.
func covers(wide, host string) bool {
	return wide == "" || wide == host || wide == config.WildcardFor(host)
}

// put makes the map at its first entry.
func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}
