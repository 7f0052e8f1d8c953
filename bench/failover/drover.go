package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"syscall"

	"drover/internal/lab/cluster"
)

const droverName = "drover"

type drover struct {
	nodes  []*cluster.Node
	config string // it ends with the list of backends
}

func (d *drover) start(ctx context.Context, r *rig, backends []netip.AddrPort) error {
	election := ""
	if r.fast {
		election = "election: {heartbeat: 10ms, down_after: 30ms}"
	}
	path := "proxy"
	if r.kernel {
		path = "kernel"
	}
	d.config = fmt.Sprintf(`cluster: bench
nodes: [%s, %s, %s]
secret_file: secret
%s
addresses:
  front: %s
balancers:
  web:
    listen: front:80
    path: %s
    backends:
`, r.nodes[0].IP(), r.nodes[1].IP(), r.nodes[2].IP(), election, r.front, path)
	for _, b := range backends {
		d.config += fmt.Sprintf("      - %s\n", b)
	}
	secret, installed := rand.Text()+rand.Text(), filepath.Join(r.lab.Dir(), "drover")
	if err := install(r.binary, installed); err != nil {
		return err
	}
	for _, host := range r.nodes {
		n, err := cluster.Install(host, installed, d.config, secret)
		if err != nil {
			return err
		}
		if err := n.Start(); err != nil {
			return err
		}
		d.nodes = append(d.nodes, n)
	}
	return d.settle(ctx)
}

// install replaces a program with a new file, as a package manager does.
func install(from, to string) error {
	if out, err := exec.Command("install", from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func (d *drover) settle(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := cluster.Settle(ctx, d.nodes...)
	return err
}

func (d *drover) kill(node int) error { return d.nodes[node].Kill() }

func (d *drover) freeze(node int) error { return d.nodes[node].SignalWorkers(syscall.SIGSTOP) }

func (d *drover) handOver(node int) error {
	_, err := d.nodes[node].CLI("move", "front")
	return err
}
