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
	"drover/internal/phrase"
)

const (
	size     = 5
	diskSize = 192 << 20
	// fileLimit is each node's limit on descriptors, low enough for a client to reach.
	fileLimit = 1024
	// quietPort is a balancer's port on front that no flow uses.
	quietPort = 81
	// The election's defaults.
	heartbeat, downAfter = 40 * time.Millisecond, 150 * time.Millisecond
)

// The floating addresses. The nodes do not talk on the network of outer. Applies
// add and remove spare.
var (
	front  = netip.MustParseAddr("198.51.100.100")
	front6 = netip.MustParseAddr("2001:db8::100")
	apps   = netip.MustParseAddr("198.51.100.101")
	outer  = netip.MustParseAddr("192.0.2.100")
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
	outerObserver    *lab.Host
	founders         string
	settings         settings
	nextNumber       uint8 // of an address that no host has had

	backend  *traffic.Backend
	load     *load
	moves    *moves
	journals map[*cluster.Node]*journal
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
	c.moves, c.journals = newMoves(), map[*cluster.Node]*journal{}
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
	c.logf("nodes: %s; no fault ends a process of %s", c.founders, c.veteran.Name)
	if err := c.await(ctx, c.scaled(patience), c.addressesHeld, c.storeWhole, c.replicasPlaced); err != nil {
		return nil, err
	}
	if c.load, err = c.startLoad(); err != nil {
		return nil, err
	}
	if err := c.load.awaitAnswers(ctx, time.Now(), c.scaled(patience)); err != nil {
		return nil, err
	}
	if c.baseline, err = c.largestFootprint(ctx); err != nil {
		return nil, err
	}
	if err := c.Check(ctx, c.scaled(patience)); err != nil {
		return nil, err
	}
	_, _ = c.moves.take(0) // the start is no fault
	return c, nil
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
	if err := c.addOuterNetwork(); err != nil {
		return err
	}
	if err := errors.Join(c.moves.listen(c.observer, c.nodes), c.moves.listen(c.outerObserver, c.nodes)); err != nil {
		return err
	}
	if c.backend, err = traffic.Serve(c.client, ":8080"); err != nil {
		return err
	}
	for i, n := range c.nodes {
		if c.nodes[i], err = c.installNode(n.Host); err != nil {
			c.nodes[i] = n
			return err
		}
	}
	c.veteran = c.nodes[c.rng.IntN(size)]
	return nil
}

func (c *Cluster) addOuterNetwork() error {
	lan, err := c.AddLAN(netip.PrefixFrom(outer, 24), netip.MustParsePrefix("2001:db8:1::/64"))
	if err != nil {
		return err
	}
	for _, host := range c.Hosts() {
		if _, err := host.Connect(lan); err != nil {
			return err
		}
	}
	c.outerObserver, err = lan.AddHost("observer2")
	return err
}

func (c *Cluster) installNode(host *lab.Host) (*cluster.Node, error) {
	n, err := cluster.Install(host, c.o.Drover, c.config(), "a secret that only the torture test uses")
	if err != nil {
		return nil, err
	}
	j, err := newJournal(filepath.Join(host.Dir(), "drover.log"))
	if err != nil {
		return nil, err
	}
	c.journals[n], n.Output, n.FileLimit = j, j.pipe, fileLimit
	if err := os.Mkdir(n.DataDir(), 0o700); err != nil {
		return nil, err
	}
	// A disk of its own can be filled. A host sees it once it boots again.
	if err := unix.Mount("tmpfs", n.DataDir(), "tmpfs", 0, fmt.Sprint("mode=0700,size=", diskSize)); err != nil {
		return nil, err
	}
	return n, errors.Join(c.cutPower(n), c.boot(n))
}

func (c *Cluster) cutPower(n *cluster.Node) error {
	c.moves.forget(n.Host)
	return n.PowerOff()
}

func (c *Cluster) boot(n *cluster.Node) error {
	if err := n.PowerOn(); err != nil {
		return err
	}
	if err := c.moves.watch(n.Host); err != nil {
		return err
	}
	return n.Start()
}

// holder is the node that has an address.
func (c *Cluster) holder(ip netip.Addr) (*cluster.Node, error) {
	holders, err := c.Holders(ip)
	for _, n := range c.nodes {
		if len(holders) > 0 && holders[0] == n.Host {
			return n, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("%w: no node has %s", ErrHolders, ip), err)
}

// witness is the host that asks who has an address, on that address's network.
func (c *Cluster) witness(ip netip.Addr) *lab.Host {
	if ip == outer {
		return c.outerObserver
	}
	return c.observer
}

// Close ends the load and the lab.
func (c *Cluster) Close() {
	if c.load != nil {
		c.load.stop()
	}
	if c.backend != nil {
		c.backend.Close()
	}
	c.moves.close()
	_ = c.Lab.Close() // the end of the isolated program sweeps up whatever stays
	for n, j := range c.journals {
		_ = j.pipe.Close()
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
	labels := phrase.Each(c.nodes, func(n *cluster.Node) string { return fmt.Sprintf("%s: {zone: %s}", n.Name, zones[n.Name]) })
	election, third := "", ""
	if c.o.Slack > 1 {
		election = fmt.Sprintf("election: {heartbeat: %v, down_after: %v}", c.scaled(heartbeat), c.scaled(downAfter))
	}
	if c.settings.spare {
		third = "spare: " + spare.String()
	}
	return strings.NewReplacer(
		"$NODES", c.founders, "$ELECTION", election, "$LABELS", strings.Join(labels, ", "), "$SPARE", third, "$QUIET", fmt.Sprint(quietPort),
		"$CLIENT", c.client.IP().String(), "$SELF", fmt.Sprintf("%q", self), "$ROLE", roleVariable, "$LEDGER", fmt.Sprintf("%q", c.ledger()),
		"$REPLICAS", fmt.Sprint(c.settings.replicas), "$VERSION", fmt.Sprint(c.settings.version),
	).Replace(`cluster: torture
nodes: $NODES
secret_file: secret
network: 198.51.100.0/24
$ELECTION
labels: {$LABELS}
store: {quota: 96MiB}
drain_timeout: 2m # some faults begin with a move, and a connection must outlive them
addresses:
  front: {ip: [198.51.100.100, "2001:db8::100"]}
  apps: 198.51.100.101
  outer: 192.0.2.100
  $SPARE
balancers:
  fixed: {listen: ["front:80", "front:$QUIET", "outer:80"], backends: ["$CLIENT:8080"]}
  web: {listen: "apps:80", mode: http, backends: [{service: web}]}
dns:
  listen: front:53
  zones: {lab.example: {names: {api: front}}}
services:
  web:
    replicas: $REPLICAS
    min_ready: 1s
    drain_timeout: 30s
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
