package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"drover/internal/lab"
	"drover/internal/lab/podlab"
)

// A podTrial gets blank machines of its own.
type podTrial struct {
	name, about string
	machines    int
	run         func(context.Context, *podlab.Lab) error
}

func podTrials() []podTrial {
	return []podTrial{
		{"power-cuts", "each node in turn loses power; requests must work again within 3 s, and pods be back within 45 s", 3, powerCuts},
		{"never-twice", "partitions, SIGKILL and SIGSTOP; two pods of one identity must never run at once", 3, neverTwice},
		{"start", "from blank machines to a Deployment that answers behind a LoadBalancer, within " + startLimit.String() + "; then their memory", 3, start},
		{"grow", "one node becomes three, and the pods spread; no request may fail", 3, grow},
		{"upgrade", "one apply brings the next version of Kubernetes; no request may fail", 3, upgrade},
		{"day", "rollouts and a planned reboot under load, with no failed request; then all but one node lose power", 3, day},
		{"two", "two nodes are rebooted in turn, and then the control plane moves to one of its own; the API must stay up", 2, two},
		{"shorten", "a cluster with the long file and kubeadm's nodes takes each step to the short file", 2, shorten},
		{"worker", "a worker joins, follows the settings, loses power, leaves, and renews its certificates", 2, workerLife},
		{"kubeadm", "kubeadm makes a cluster behind its preset, and the address's holder loses power", 3, kubeadm},
	}
}

func (t podTrial) runIn(ctx context.Context, binary, parent string) error {
	dir, err := os.MkdirTemp(parent, t.name)
	if err != nil {
		return err
	}
	network, err := lab.New(dir)
	if err != nil {
		return err
	}
	defer network.Close()
	l, err := podlab.New(ctx, network, binary, t.machines)
	if err != nil {
		return err
	}
	err = t.run(ctx, l)
	if err != nil {
		fmt.Fprintln(os.Stderr, l.Describe(context.WithoutCancel(ctx)))
	}
	return errors.Join(err, l.Close())
}
