package torture

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/lab"
	"drover/internal/lab/cluster"
	"drover/internal/lab/traffic"
)

const (
	size     = 5
	diskSize = 192 << 20
)

// The floating addresses. Applies add and remove the last.
var (
	front  = netip.MustParseAddr("198.51.100.100")
	front6 = netip.MustParseAddr("2001:db8::100")
	apps   = netip.MustParseAddr("198.51.100.101")
	spare  = netip.MustParseAddr("198.51.100.102")
)

// Cluster is five nodes under load, in a lab of their own.
type Cluster struct {
	*lab.Lab
	o       Options
	rng     *rand.Rand
	history []string

	nodes []*cluster.Node
	// veteran is a node whose processes no fault ends, so that leaks add up there.
	veteran          *cluster.Node
	client, observer *lab.Host // the client runs the fixed backend too
	founders         string
	settings         settings
	nextNumber       uint8 // of an address that no host has had

	backend  *traffic.Backend
	load     *load
	baseline footprint
}

// settings are what applies change.
type settings struct {
	replicas, version int
	spare             bool
}

// Start builds the lab, and returns once the cluster works and is under load.
func Start(ctx context.Context, o Options) (_ *Cluster, err error) {
	c := &Cluster{o: o, rng: rand.New(rand.NewPCG(o.Seed, 0)), settings: settings{replicas: 4}, nextNumber: 20}
	if c.Lab, err = lab.New(o.Dir); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = c.failure(err)
			c.Close()
		}
	}()
	if err := c.install(); err != nil {
		return nil, err
	}
	c.logf("seed %d: nodes: %s; no fault ends a process of %s", o.Seed, c.founders, c.veteran.Name)
	if err := c.await(ctx, c.scaled(patience), c.addressesHeld, c.storeWhole, c.replicasPlaced); err != nil {
		return nil, err
	}
	if c.load, err = c.startLoad(); err != nil {
		return nil, err
	}
	if err := c.await(ctx, c.scaled(patience), c.load.flowing(time.Now())); err != nil {
		return nil, err
	}
	if c.baseline, err = c.largestFootprint(ctx); err != nil {
		return nil, err
	}
	return c, c.Check(ctx, c.scaled(patience))
}

func (c *Cluster) install() (err error) {
	var ips []string
	for i := range size {
		host, err := c.AddHost(fmt.Sprint("n", i+1))
		if err != nil {
			return err
		}
		c.nodes, ips = append(c.nodes, &cluster.Node{Host: host}), append(ips, host.IP().String())
	}
	c.founders = "[" + strings.Join(ips, ", ") + "]"
	if c.o.Seed%2 == 0 {
		c.founders = fmt.Sprint(size)
	}
	if c.client, err = c.AddHost("client"); err != nil {
		return err
	}
	if c.observer, err = c.AddHost("observer"); err != nil {
		return err
	}
	if c.backend, err = traffic.Serve(c.client, ":8080"); err != nil {
		return err
	}
	for i, n := range c.nodes {
		if n, err = cluster.Install(n.Host, c.o.Drover, c.config(), "a secret that only the torture test uses"); err != nil {
			return err
		}
		c.nodes[i] = n
		// A disk of its own can be filled. A host sees it once it boots again.
		err := errors.Join(os.Mkdir(n.DataDir(), 0o700), unix.Mount("tmpfs", n.DataDir(), "tmpfs", 0, fmt.Sprint("mode=0700,size=", diskSize)))
		if err := errors.Join(err, n.PowerOff(), n.Boot()); err != nil {
			return err
		}
	}
	c.veteran = c.nodes[c.rng.IntN(size)]
	return nil
}

// Close ends the load and the lab.
func (c *Cluster) Close() {
	if c.load != nil {
		c.load.stop()
	}
	if c.backend != nil {
		c.backend.Close()
	}
	_ = c.Lab.Close() // the end of the isolated program sweeps up whatever stays
	for _, n := range c.nodes {
		_ = unix.Unmount(n.DataDir(), unix.MNT_DETACH)
	}
}

func (c *Cluster) ledger() string { return filepath.Join(c.Dir(), "ledger") }

// The hard rules of the config, which replicasPlaced holds the processes to.
const (
	ledgerZone = "a"
	dbReplicas = 3
)

var zones = map[string]string{"n1": "a", "n2": "a", "n3": "b", "n4": "b", "n5": "c"}

func (c *Cluster) config() string {
	self, _ := os.Executable() // without it, the config is refused
	var labels []string
	for _, n := range c.nodes {
		labels = append(labels, fmt.Sprintf("%s: {zone: %s}", n.Name, zones[n.Name]))
	}
	election, third := "", ""
	if c.o.Slack > 1 {
		election = fmt.Sprintf("election: {heartbeat: %v, down_after: %v}", c.scaled(40*time.Millisecond), c.scaled(150*time.Millisecond))
	}
	if c.settings.spare {
		third = "spare: " + spare.String()
	}
	return strings.NewReplacer(
		"$NODES", c.founders, "$ELECTION", election, "$LABELS", strings.Join(labels, ", "), "$SPARE", third,
		"$CLIENT", c.client.IP().String(), "$SELF", fmt.Sprintf("%q", self), "$ROLE", roleVariable, "$LEDGER", fmt.Sprintf("%q", c.ledger()),
		"$REPLICAS", fmt.Sprint(c.settings.replicas), "$VERSION", fmt.Sprint(c.settings.version),
	).Replace(`cluster: torture
nodes: $NODES
secret_file: secret
$ELECTION
labels: {$LABELS}
store: {quota: 96MiB}
addresses:
  front: {ip: [198.51.100.100, "2001:db8::100"]}
  apps: 198.51.100.101
  $SPARE
balancers:
  fixed: {listen: "front:80", backends: ["$CLIENT:8080"]}
  web: {listen: "apps:80", mode: http, backends: [{service: web}]}
dns:
  listen: front:53
  zones: {lab.example: {names: {api: front}}}
services:
  web:
    replicas: $REPLICAS
    command: [$SELF]
    env: {$ROLE: server, VERSION: "$VERSION"}
    port: auto
    check: {http: /}
    spread: [zone, node]
    max_per: {node: 1}
  db:
    replicas: 3
    command: [$SELF]
    env: {$ROLE: server}
    port: auto
    majority: zone
    conflicts: [ledger]
  ledger:
    replicas: 1
    command: [$SELF]
    user: root # to write outside its own folders
    env: {$ROLE: ledger, LEDGER: $LEDGER}
    exclusive: true
    stop_timeout: 1s
    where: {zone: a}
`)
}
