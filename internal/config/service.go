package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/internal/phrase"
)

// NodeLabel stands for the node itself in Spread, MaxPer and Majority.
const NodeLabel = "node"

// Service is a program of which the cluster keeps replicas running.
type Service struct {
	Name string

	Replicas   int  // 0 with Everywhere
	Everywhere bool // `replicas: all`
	Where      Selector
	Spread     []string       // label names, widest first; never empty
	MaxPer     map[string]int // by label name
	Majority   string         // a label name; empty: no such rule
	Conflicts  []string       // globs of service names, for path.Match; binding on both sides
	With       []string       // services that must have a replica on the same node; no cycles

	// ReplaceAfter is how long a node may be down before its replicas are replaced.
	ReplaceAfter time.Duration
	// ReadyTimeout is how long a new replica may take to become ready before
	// the change that started it counts as halted.
	ReadyTimeout time.Duration
	// MinReady is how long a new version must stay ready to prove itself.
	MinReady time.Duration

	// Follows names the services whose Versioned programs must never be older than its own.
	Follows []string

	Canary Canary
	// Held says that this version has not been promoted from its Canary.
	Held bool

	Workload
}

// Workload is all that a node needs to run a replica. Nodes keep its JSON form
// on disk, since an old version must be restartable until it is replaced.
type Workload struct {
	Program
	// Version is Program.Digest(), with any Release.Restart. Replicas of another version must be replaced.
	Version string `json:"version"`

	// A change to the rest takes effect without a restart.

	Check        *Check        `json:"check,omitempty"`      // nil: ready once it has run for a moment
	CheckPort    string        `json:"check_port,omitempty"` // the name of the port to check, unless Check has a number
	StopTimeout  time.Duration `json:"stop_timeout"`         // from SIGTERM to SIGKILL
	DrainTimeout time.Duration `json:"drain_timeout"`        // for connections to end, before SIGTERM
	// Balanced names the ports that some balancer sends connections to.
	Balanced []string  `json:"balanced,omitempty"`
	Logs     LogLimits `json:"logs"`
	Login    *Login    `json:"login,omitempty"`
	Patience Patience  `json:"patience,omitzero"`
	// Versioned is the program whose --version orders the rollouts of services that follow each other.
	Versioned string `json:"versioned,omitempty"`
}

// Program is the part of a service that cannot change without a restart. Its
// paths are as written, so that it is the same on every node, and its texts
// may hold ${VARIABLES}. A new field must be left out of the JSON while it is
// zero, or an upgrade would restart every replica.
type Program struct {
	Command   []string          `json:"command,omitempty"` // with Image: replaces the image's CMD
	Image     string            `json:"image,omitempty"`   // empty: a process
	User      string            `json:"user,omitempty"`    // USER or USER:GROUP, names or numbers
	Dir       string            `json:"dir,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	Ports     []ServicePort     `json:"ports,omitempty"` // the first is ${PORT}
	Files     map[string][]byte `json:"files,omitempty"` // by the path at which the replica finds them
	Volumes   []Volume          `json:"volumes,omitempty"`
	Network   string            `json:"network,omitempty"` // of a container; empty: the host's
	Resources Resources         `json:"resources,omitzero"`
	Data      bool              `json:"data,omitempty"`
	Exclusive bool              `json:"exclusive,omitempty"`
	// StoreCredentials is the folder, among Files, of its credentials for the store.
	StoreCredentials string        `json:"store_credentials,omitempty"`
	StorePrefixes    KeyPrefixes   `json:"store_prefixes,omitempty"` // to which those confine it
	Limits           ProcessLimits `json:"limits,omitempty"`
	// SecretEnv are the variables that come from files. Nothing is filled in within them.
	SecretEnv map[string]string `json:"secret_env,omitempty"`
}

// Patience is how long a replica may fail its check before it is first restarted. Zero is for ever.
type Patience struct {
	NotReady time.Duration `json:"not_ready"` // in a run that has been ready
	Starting time.Duration `json:"starting"`  // in one that has not
}

// ServicePort is a port on which a replica listens.
type ServicePort struct {
	Name   string `json:"name"`             // MainPort for the key `port`
	Number uint16 `json:"number,omitempty"` // on the node; 0: auto
	Inside uint16 `json:"inside,omitempty"` // in a container with its own network; 0: the same
}

// MainPort is the name of the port that the key `port` gives.
const MainPort = "main"

// Volume is a folder of the node, or a volume of the engine, in a container.
type Volume struct {
	Source  string `json:"source"`
	Target  string `json:"target"`
	Options string `json:"options,omitempty"` // such as "ro,z"
}

// Resources is what a replica reserves and is limited to, or what a node has.
type Resources struct {
	MilliCPU int64 `json:"milli_cpu,omitempty"` // thousandths of a core
	Memory   int64 `json:"memory,omitempty"`    // bytes
}

// LogLimits bound what is kept of one replica's output.
type LogLimits struct {
	Size int64 `json:"size"` // of one file, in bytes
	Keep int   `json:"keep"` // files
}

// Login is what an image's registry asks for.
type Login struct {
	User     string `json:"user"`
	Password string `json:"password"`
}

// Digest identifies the program. Nodes of different versions compare digests,
// so the way it is computed must never change.
func (p Program) Digest() string {
	data, _ := json.Marshal(p) // plain data
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

// Sandboxed reports whether the program is a process that names no user.
func (p Program) Sandboxed() bool { return p.Image == "" && p.User == "" }

// FixedPorts returns the ports that a replica takes on its node whatever else
// runs there. Two replicas that share one cannot share a node.
func (p Program) FixedPorts() (ports []uint16) {
	for _, port := range p.Ports {
		if port.Number != 0 {
			ports = append(ports, port.Number)
		}
	}
	return ports
}

// Port returns the port with this name.
func (p Program) Port(name string) (ServicePort, bool) {
	if i := slices.IndexFunc(p.Ports, func(port ServicePort) bool { return port.Name == name }); i >= 0 {
		return p.Ports[i], true
	}
	return ServicePort{}, false
}

// ReplicaHost returns a replica's name in the first live zone, or "" if there
// is no such zone.
func (c *Config) ReplicaHost(service string, index int) string {
	if c.DNS == nil {
		return ""
	}
	for _, z := range c.DNS.Zones {
		if name := "." + z.Name; z.Live && !strings.HasSuffix(name, ".in-addr.arpa.") && !strings.HasSuffix(name, ".ip6.arpa.") {
			return strings.TrimRight(fmt.Sprintf("%d.%s%s", index, strings.ToLower(service), name), ".")
		}
	}
	return ""
}

// Service returns the service with this name.
func (c *Config) Service(name string) (Service, bool) {
	if i := slices.IndexFunc(c.Services, func(s Service) bool { return s.Name == name }); i >= 0 {
		return c.Services[i], true
	}
	return Service{}, false
}

func (c *Config) serviceNames() []string {
	return phrase.Each(c.Services, func(s Service) string { return s.Name })
}
