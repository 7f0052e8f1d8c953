package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/lab/cluster"
	"drover/internal/lab/traffic"
)

const serving = `addresses: {front: 198.51.100.100}
balancers: {web: {listen: "front:80", backends: ["$CLIENT:8080"]}}
`

func pairs(ctx context.Context, r *rig) (string, error) {
	if err := r.install(5, false, ""); err != nil {
		return "", err
	}
	if _, err := r.whole(ctx); err != nil {
		return "", err
	}
	clients, err := r.clients(ctx)
	if err != nil {
		return "", err
	}
	var longest time.Duration
	for a := range r.nodes {
		for b := range a {
			survivor := slices.IndexFunc(r.nodes, func(n *cluster.Node) bool { return n != r.nodes[a] && n != r.nodes[b] })
			if err := errors.Join(write(ctx, clients[survivor]), r.nodes[a].PowerOff(), r.nodes[b].PowerOff()); err != nil {
				return "", err
			}
			began := time.Now()
			if err := write(ctx, clients[survivor]); err != nil {
				return "", err
			}
			longest = max(longest, time.Since(began))
			if _, err := r.whole(ctx); err != nil {
				return "", err
			}
		}
	}
	if logged(r, "leaves the store") {
		return "", errors.New("a reboot changed the members")
	}
	return fmt.Sprintf("writes went on after each pair, within %.1f s, and the members stayed the same", longest.Seconds()), nil
}

func logged(r *rig, text string) bool {
	return slices.ContainsFunc(r.nodes, func(n *cluster.Node) bool { return strings.Contains(n.Keeper.Log(), text) })
}

func slowDisk(ctx context.Context, r *rig) (string, error) {
	if err := r.install(3, false, serving); err != nil {
		return "", err
	}
	for _, n := range r.nodes {
		const script = `mkdir "$0" && truncate -s 256M "$0.img" && mkfs.ext4 -q "$0.img" && mount -o loop "$0.img" "$0"`
		if out, err := exec.Command("sh", "-c", script, n.DataDir()).CombinedOutput(); err != nil {
			return "", fmt.Errorf("making a disk: %w: %s", err, out)
		}
		defer func() { _ = exec.Command("umount", "--lazy", n.DataDir()).Run() }() // the lab's end does it too
		if err := n.PowerOff(); err != nil {                                       // a host sees new mounts when it boots
			return "", err
		}
	}
	backend, err := traffic.Serve(r.client, ":8080")
	if err != nil {
		return "", err
	}
	defer backend.Close()
	status, err := r.whole(ctx)
	if err != nil {
		return "", err
	}
	clients, err := r.clients(ctx)
	before, unsettled := cluster.Settle(ctx, r.nodes...)
	if err := errors.Join(err, unsettled); err != nil {
		return "", err
	}
	probe := traffic.Client{From: r.client, To: netip.MustParseAddrPort("198.51.100.100:80"), Timeout: 3 * time.Second}.Probe(20 * time.Millisecond)
	defer probe.Stop()
	writer := cluster.Write(clients[0])
	defer writer.Stop()
	leader := slices.IndexFunc(r.nodes, func(n *cluster.Node) bool { return n.Name == status.Store.Leader })
	for _, stalled := range [][]*cluster.Node{r.nodes[leader : leader+1], r.nodes} {
		if err := stall(ctx, r, stalled); err != nil {
			return "", err
		}
	}
	after, err := r.whole(ctx)
	lost, unread := writer.Lost(ctx)
	report := probe.Report()
	switch {
	case err != nil || unread != nil:
		return "", errors.Join(err, unread)
	case len(lost) > 0 || len(report.Failures) > 0 || logged(r, "store-restarted") || after.Addresses[0].Since.Sub(before.Addresses[0].Since).Abs() > time.Second:
		return "", fmt.Errorf("writes lost: %v; requests failed: %v; the address was %+v and is %+v", lost, report.Failures, before.Addresses, after.Addresses)
	}
	return fmt.Sprintf("status named each disk; no process ended, no address moved, and 0 of %d requests failed", report.Tried()), nil
}

// stall freezes some nodes' disks for ten seconds, and until status names them.
func stall(ctx context.Context, r *rig, nodes []*cluster.Node) error {
	for _, n := range nodes {
		if err := exec.Command("fsfreeze", "--freeze", n.DataDir()).Run(); err != nil {
			return fmt.Errorf("freezing a disk: %w", err)
		}
		defer func() { _ = exec.Command("fsfreeze", "--unfreeze", n.DataDir()).Run() }() // a failure shows as no quorum
	}
	time.Sleep(10 * time.Second)
	var status api.Status
	unnamed := func(n *cluster.Node) bool {
		return !slices.ContainsFunc(status.Warnings, func(w api.Warning) bool { return w.Code.String() == "slow-disk" && w.Node == n.Name })
	}
	for range 10 {
		status, _ = r.nodes[0].Ask(ctx)
		if !slices.ContainsFunc(nodes, unnamed) {
			return nil
		}
		time.Sleep(time.Second)
	}
	return fmt.Errorf("status does not name every slow disk: %v", status.Warnings)
}
