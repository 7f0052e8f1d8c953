package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/api"
	"drover/internal/lab"
	"drover/internal/lab/cluster"
)

// patience bounds the wait for what should happen within seconds.
const patience = time.Minute

// rig is the lab of one run.
type rig struct {
	*lab.Lab
	*rand.Rand
	binary string
	nodes  []*cluster.Node
	client *lab.Host
}

// install makes the hosts and gives them a config, but starts nothing.
func (r *rig) install(size int, discover bool, config string) (err error) {
	var hosts []*lab.Host
	var ips []string
	for i := range size {
		host, err := r.AddHost(fmt.Sprint("n", i+1))
		if err != nil {
			return err
		}
		hosts, ips = append(hosts, host), append(ips, host.IP().String())
	}
	if r.client, err = r.AddHost("client"); err != nil {
		return err
	}
	founders := "[" + strings.Join(ips, ", ") + "]"
	if discover {
		founders = fmt.Sprint(size)
	}
	config = "cluster: lab\nsecret_file: secret\nnodes: " + founders + "\n" + strings.ReplaceAll(config, "$CLIENT", r.client.IP().String())
	for _, host := range hosts {
		node, err := cluster.Install(host, r.binary, config, "a secret that only this benchmark uses")
		if err != nil {
			return err
		}
		r.nodes = append(r.nodes, node)
	}
	return nil
}

// whole starts every node that does not run, and waits until all of them vote.
func (r *rig) whole(ctx context.Context) (api.Status, error) {
	for _, n := range r.nodes {
		if err := n.Boot(); err != nil {
			return api.Status{}, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return cluster.AwaitStore(ctx, len(r.nodes), 0, r.nodes...)
}

// clients returns a client of each node's gateway.
func (r *rig) clients(ctx context.Context) ([]*clientv3.Client, error) {
	credentials, err := r.nodes[0].Credentials()
	if err != nil {
		return nil, err
	}
	var clients []*clientv3.Client
	for _, n := range r.nodes {
		client, err := cluster.StoreClient(r.client, credentials, n.IP())
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { client.Close() })
		clients = append(clients, client)
	}
	return clients, nil
}

// split replaces any partition by a random one.
func (r *rig) split() error {
	var hosts []*lab.Host
	for _, i := range r.Perm(len(r.nodes)) {
		hosts = append(hosts, r.nodes[i].Host)
	}
	at := 1 + r.IntN(len(hosts)-1)
	return errors.Join(r.Heal(), r.Partition(hosts[:at], hosts[at:]))
}

// pause sleeps for a random time up to most.
func (r *rig) pause(most time.Duration) { time.Sleep(time.Duration(r.Int64N(int64(most)))) }

// write repeats a write until it succeeds.
func write(ctx context.Context, client *clientv3.Client) (err error) {
	for began := time.Now(); time.Since(began) < patience && ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		_, err = client.Put(attempt, "k", "v")
		cancel()
		if err == nil {
			return nil
		}
	}
	return errors.Join(errors.New("no write succeeds"), err)
}
