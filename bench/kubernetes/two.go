package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"drover/internal/lab/podlab"
)

// twoTrial is two members, of which the first begins with the store's only vote.
type twoTrial struct {
	*podlab.Lab
	kube          *podlab.Cluster
	web           netip.AddrPort
	first, second *podlab.Machine
}

func two(ctx context.Context, l *podlab.Lab) (err error) {
	t := &twoTrial{Lab: l, first: l.Machines[0], second: l.Machines[1]}
	t.kube, err = l.Found(ctx, nil, t.first)
	if err != nil {
		return err
	}
	return tell(ctx, "two",
		step{"a second node joins", t.grow},
		step{"the node with the vote is rebooted", func(ctx context.Context) error { return t.reboot(ctx, t.first, t.second) }},
		step{"the other is rebooted", func(ctx context.Context) error { return t.reboot(ctx, t.second, t.first) }},
		step{"the control plane and the store move to a node with no kubelet", t.part},
	)
}

func (t *twoTrial) grow(ctx context.Context) (err error) {
	err = inTurn(
		func() error { return t.kube.AwaitNodes(ctx, 1) },
		func() error { return addMember(ctx, t.first, t.second) },
		func() error { return t.kube.AwaitNodes(ctx, 2) },
	)
	if err != nil {
		return err
	}
	t.web, err = t.kube.Deploy(ctx, "web", 2)
	return errors.Join(err, once(ctx, t.first, "k create pdb web --selector app=web --min-available 1"), t.AwaitServices(ctx))
}

// reboot excuses resets: the writers never hang up, so theirs are the connections that a former holder ends at drain_timeout.
func (t *twoTrial) reboot(ctx context.Context, m, from *podlab.Machine) error {
	return underLoad(ctx, t.kube, t.web, "a planned reboot of "+m.Name, func() error {
		return errors.Join(reboot(ctx, m, from), t.kube.AwaitNodes(ctx, 2))
	}, syscall.ECONNRESET)
}

// part takes the guide's steps. The last reboot has left all pods on the first machine, and the vote too.
func (t *twoTrial) part(ctx context.Context) error {
	keys := func(top, kubernetes string) error {
		return rollOut(ctx, t.first, kubernetesKey, "\n"+top+kubernetesKey+"  "+kubernetes+"\n")
	}
	labels := fmt.Sprintf("labels: {%s: {role: pods}, %s: {role: control}}", t.first.Name, t.second.Name)
	return underLoad(ctx, t.kube, t.web, "the move", func() error {
		return inTurn(
			func() error { return once(ctx, t.first, "k drain --ignore-daemonsets "+t.second.Name) },
			func() error { return keys(labels, "kubelet: {where: {role: pods}}") },
			func() error { return until(ctx, t.second, "! pgrep -x kubelet", "k delete node "+t.second.Name) },
			func() error {
				return keys("store: {where: {role: control}}", "control_plane: {where: {role: control}}")
			},
			func() error {
				return until(ctx, t.first, "! pgrep -x kube-apiserver", "drover status | grep '^"+t.second.Name+" .* voter'",
					"k get --raw /api/v1/namespaces/default/services/web:80/proxy/ | grep web-")
			},
		)
	})
}
