package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"drover/internal/lab/podlab"
	"drover/internal/lab/traffic"
	"drover/internal/wakeup"
)

// loneFor outlasts the minute after which drover restarts an API server that is not ready.
const loneFor = 80 * time.Second

// dayTrial is three nodes with the Deployment web, which has a LoadBalancer and an Ingress, and the StatefulSet db.
type dayTrial struct {
	*witnessed
	ingress netip.AddrPort
}

func day(ctx context.Context, l *podlab.Lab) (err error) {
	d := &dayTrial{}
	d.witnessed, err = newCalled(ctx, l)
	if err != nil {
		return err
	}
	return tell(ctx, "day",
		step{"an Ingress answers", d.addIngress},
		step{"the application's pods and those of DNS are replaced", d.roll},
		step{"the holder is drained, rebooted and resumed", d.rebootHolder},
		step{"a lone survivor serves on, but for its pod under a lease", d.loseQuorum},
	)
}

func (d *dayTrial) addIngress(ctx context.Context) error {
	err := once(ctx, d.lab.Machines[0], "k create ingress web --default-backend web:80; k create pdb web --selector app=web --min-available 2")
	if err != nil {
		return err
	}
	return podlab.Await(ctx, "the Ingress", func() (err error) {
		d.ingress, err = d.IngressAddress(ctx, "web")
		if err == nil {
			_, err = d.client(d.ingress).Get()
		}
		return err
	})
}

func (d *dayTrial) client(to netip.AddrPort) traffic.Client {
	return traffic.Client{From: d.Host, To: to, Timeout: requestTimeout}
}

// unnoticed is underLoad, and asks the Ingress too. Nor may the pods' own requests fail.
func (d *dayTrial) unnoticed(ctx context.Context, what string, change func() error) error {
	if err := d.awaitRedundancy(ctx); err != nil {
		return err
	}
	began := uptime()
	probe := d.client(d.ingress).Probe(callEvery)
	err := underLoad(ctx, d.Cluster, d.web, what, change)
	failures := probe.Stop().Failures
	last, unread := d.lastFailures(began, "service", "dns")
	if len(last) > 0 {
		failures = append(failures, fmt.Errorf("the pods' requests failed, the last after these seconds: %v", last))
	}
	return errors.Join(append(failures, err, unread)...)
}

func (d *dayTrial) roll(ctx context.Context) error {
	return d.unnoticed(ctx, "rollouts", func() error {
		return once(ctx, d.lab.Machines[0], `k rollout restart deployment/web; k -n kube-system rollout restart deployment/coredns
			k rollout status deployment/web; k -n kube-system rollout status deployment/coredns`)
	})
}

func (d *dayTrial) rebootHolder(ctx context.Context) error {
	holder, err := d.lab.Holder(ctx, d.web.Addr())
	if err != nil {
		return err
	}
	other := d.lab.Machines[(slices.Index(d.lab.Machines, holder)+1)%len(d.lab.Machines)]
	// The pod of a DaemonSet would outlive the drain, and its node's kube-proxy.
	if err := until(ctx, other, "k label node "+holder.Name+" quiet=yes --overwrite", "test $(k get pods -l app=caller -o name | wc -l) = 2"); err != nil {
		return err
	}
	d.callers--
	return d.unnoticed(ctx, "a planned reboot", func() error {
		return errors.Join(reboot(ctx, holder, other), d.AwaitNodes(ctx, len(d.lab.Machines)))
	})
}

func (d *dayTrial) loseQuorum(ctx context.Context) error {
	survivor, others := d.lab.Machines[0], d.lab.Machines[1:]
	if err := d.Settle(ctx, survivor, "web", "db"); err != nil {
		return err
	}
	if err := podlab.Each(others, (*podlab.Machine).PowerOff); err != nil {
		return err
	}
	wakeup.Sleep(ctx, failingLimit*time.Second)
	web, ingress := d.client(d.web).Probe(callEvery), d.client(d.ingress).Probe(callEvery)
	wakeup.Sleep(ctx, loneFor)
	err := errors.Join(slices.Concat(web.Stop().Failures, ingress.Stop().Failures)...)
	if err := errors.Join(err, once(ctx, survivor, "! ls -l /proc/*/fd 2>/dev/null | grep 'db-.*lock'")); err != nil {
		return err
	}
	began := time.Now()
	if err := podlab.Each(others, func(m *podlab.Machine) error { return m.PowerOn(ctx) }); err != nil {
		return err
	}
	if err := until(ctx, survivor, "k create configmap again"); err != nil {
		return err
	}
	fmt.Printf("day: the API takes writes %.0f s after the others' power has returned\n", time.Since(began).Seconds())
	return errors.Join(d.lab.AwaitServices(ctx), d.Settle(ctx, survivor, "web", "db"), d.Verify())
}
