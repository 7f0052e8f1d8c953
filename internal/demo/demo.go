// Package demo shows a failover: three real nodes in a sealed lab, a live
// client, and a power cut.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/cluster"
	"drover/internal/lab/traffic"
)

const config = `cluster: demo
nodes: [198.51.100.11, 198.51.100.12, 198.51.100.13]
secret_file: secret
addresses:
  front: 198.51.100.100
balancers:
  web:
    listen: front:80
    backends: [{nodes: all, port: 8080}]
`

const (
	front       = "198.51.100.100:80"
	backendPort = ":8080"
	probeEvery  = 5 * time.Millisecond
	// patience bounds each wait, so that the demo ends even if drover fails.
	patience = 45 * time.Second
)

// ErrReported is a failure whose reason has been printed already.
var ErrReported = errors.New("the demo failed")

// Options says how to run the demo.
type Options struct {
	Stay   bool   // keep the cluster running until the context ends
	Port   uint16 // of the dashboard on loopback, if it stays; 0: any
	Colour bool
}

type demo struct {
	Options
	binary   string
	screen   screen
	nodes    []*cluster.Node
	backends []*traffic.Backend
	client   traffic.Client
	door     net.Listener // on this machine's loopback, if it stays
}

// Run plays the demo, in an isolated copy of this process: see lab.Isolate. The
// program must be drover, since the nodes run it too.
func Run(ctx context.Context, stdout, stderr io.Writer, options Options) error {
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	d := &demo{Options: options, binary: binary, screen: screen{out: stdout, colour: options.Colour}}
	var door *os.File
	if options.Stay && lab.Isolated() {
		d.door, err = takeDoor()
	} else if options.Stay {
		if door, err = openDoor(options.Port); err == nil {
			defer door.Close()
		}
	}
	if err != nil {
		return err
	}
	var failure error
	status, err := lab.Isolate(stdout, stderr, func(dir string) int {
		failure = d.run(ctx, dir)
		return 0
	}, door)
	switch {
	case errors.Is(err, lab.ErrNoNamespaces):
		return fmt.Errorf("%w\nThe demo builds its sealed network from them. Run it as root (sudo %s demo),\n"+
			"or allow user namespaces; a container must be privileged", err, binary)
	case err != nil:
		return err
	case status != 0:
		return ErrReported
	}
	return failure
}

func (d *demo) run(ctx context.Context, dir string) (err error) {
	l, err := lab.New(dir)
	if err != nil {
		return fmt.Errorf("build the network: %w", err)
	}
	defer func() {
		err = errors.Join(err, l.Close())
		for _, b := range d.backends {
			b.Close()
		}
	}()
	if err := d.build(l); err != nil {
		return fmt.Errorf("build the network: %w", err)
	}
	if err := d.play(ctx); err != nil {
		return err
	}
	if d.Stay {
		return d.stay(ctx)
	}
	d.screen.paragraph("For the dashboard: drover demo --stay      For your own machines: drover init")
	return nil
}

func (d *demo) build(l *lab.Lab) error {
	secret := rand.Text() + rand.Text()
	for _, name := range []string{"n1", "n2", "n3"} {
		host, err := l.AddHost(name)
		if err != nil {
			return err
		}
		node, err := cluster.Install(host, d.binary, config, secret)
		if err != nil {
			return err
		}
		d.nodes = append(d.nodes, node)
	}
	client, err := l.AddHost("client")
	d.client = traffic.Client{From: client, To: netip.MustParseAddrPort(front), Timeout: 2 * time.Second}
	return err
}

func (d *demo) play(ctx context.Context) error {
	d.screen.title("Three real drover nodes, in a sealed network that only this demo can reach.")
	d.screen.step("Start n1, n2 and n3: each runs a web server, and drover with this same file")
	d.screen.quote(config)
	holder, err := d.boot(ctx, d.nodes...)
	if err != nil {
		return err
	}
	if err := d.awaitAnswer(ctx); err != nil {
		return err
	}
	d.screen.result("The nodes found each other, and %s holds %s.", holder.Name, d.client.To.Addr())

	d.screen.step("A client opens a new connection to that address every %d ms", probeEvery.Milliseconds())
	d.screen.legend()
	if _, err := d.watch(ctx, 2, nil); err != nil {
		return err
	}
	successor, err := d.cutPower(ctx, holder)
	if err != nil {
		return err
	}
	return d.bringBack(ctx, holder, successor)
}

func (d *demo) cutPower(ctx context.Context, holder *cluster.Node) (*cluster.Node, error) {
	d.screen.step("Cut the power of %s, which holds the address", holder.Name)
	report, err := d.watch(ctx, 3, holder.PowerOff)
	if err != nil {
		return nil, err
	}
	successor, err := d.settle(ctx)
	if err != nil {
		return nil, err
	}
	if err := d.awaitAnswer(ctx); err != nil {
		return nil, err
	}
	d.screen.result("%s took over. The outage, as the client measured it: %s.", successor.Name, d.screen.strong(milliseconds(report.Gap())))
	d.screen.note("%d of %d connections failed.", len(report.Failures), report.Tried())
	return successor, nil
}

func (d *demo) bringBack(ctx context.Context, node, successor *cluster.Node) error {
	d.screen.step("Power %s on again", node.Name)
	var holder *cluster.Node
	report, err := d.watch(ctx, 4, func() (err error) {
		holder, err = d.boot(ctx, node)
		return err
	})
	if err != nil {
		return err
	}
	if holder != successor {
		return fmt.Errorf("the address moved from %s to %s when %s returned", successor.Name, holder.Name, node.Name)
	}
	d.screen.result("%s is back and stands by. The address stayed with %s.", node.Name, holder.Name)
	d.screen.note("%d of %d connections failed.", len(report.Failures), report.Tried())
	return nil
}

// boot starts the nodes' programs and returns the holder once all has settled.
func (d *demo) boot(ctx context.Context, nodes ...*cluster.Node) (*cluster.Node, error) {
	for _, n := range nodes {
		if err := n.PowerOn(); err != nil {
			return nil, err
		}
		backend, err := traffic.Serve(n.Host, backendPort)
		if err != nil {
			return nil, err
		}
		d.backends = append(d.backends, backend)
		if err := n.Start(); err != nil {
			return nil, err
		}
	}
	return d.settle(ctx)
}

// settle returns the holder that the nodes with power agree on.
func (d *demo) settle(ctx context.Context) (*cluster.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	running := slices.DeleteFunc(slices.Clone(d.nodes), func(n *cluster.Node) bool { return !n.Running() })
	status, err := cluster.Settle(ctx, running...)
	if err != nil {
		return nil, err
	}
	return cluster.Holder(status, "front", running)
}

func (d *demo) awaitAnswer(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := d.client.Await(ctx)
	return err
}
