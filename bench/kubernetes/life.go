package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"drover/internal/lab/podlab"
	"drover/internal/lab/traffic"
)

const (
	startLimit = 90 * time.Second
	// The application gets a new connection this often, and each may take this long.
	requestEvery, requestTimeout = 50 * time.Millisecond, 10 * time.Second
	// afterwards is how long the load goes on once a change is complete.
	afterwards = 15 * time.Second
)

var olderPrograms = flag.String("older", ".tools/kubernetes-1.33/bin", "for upgrade: the folder of the version before the one in PATH")

// start times the manual's first steps, as a user who does not wait for the nodes takes them.
func start(ctx context.Context, l *podlab.Lab) error {
	began := time.Now()
	c, err := l.Found(ctx, nil, l.Machines...)
	if err != nil {
		return err
	}
	if _, err := c.Deploy(ctx, "web", len(l.Machines)); err != nil {
		return err
	}
	took := time.Since(began)
	if err := c.AwaitNodes(ctx, len(l.Machines)); err != nil {
		return err
	}
	if err := c.AwaitDNS(ctx, "deployment/web", "web"); err != nil {
		return err
	}
	fmt.Printf("start: a Deployment answers behind its LoadBalancer after %.0f s; all nodes and DNS work after %.0f s\n",
		took.Seconds(), time.Since(began).Seconds())
	err = reportMemory(ctx, l)
	if took > startLimit {
		return errors.Join(err, fmt.Errorf("the start took more than %s", startLimit))
	}
	return err
}

func grow(ctx context.Context, l *podlab.Lab) error {
	first := l.Machines[0]
	c, err := l.Found(ctx, nil, first)
	if err != nil {
		return err
	}
	web, err := c.Deploy(ctx, "web", len(l.Machines))
	if err != nil {
		return err
	}
	if _, err := c.Kubectl(ctx, "annotate", "deployment/web", "drover/spread=kubernetes.io/hostname"); err != nil {
		return err
	}
	return underLoad(ctx, c, web, "grow", func() error {
		if err := podlab.Each(l.Machines[1:], func(m *podlab.Machine) error { return addMember(ctx, first, m) }); err != nil {
			return err
		}
		for _, selector := range []string{"app=web", podlab.DNSPods} {
			if err := podlab.Await(ctx, selector+" to spread", func() error { return spread(ctx, c, selector) }); err != nil {
				return err
			}
		}
		return l.AwaitServices(ctx)
	})
}

// spread fails unless there are several such pods, and no node has two.
func spread(ctx context.Context, c *podlab.Cluster, selector string) error {
	pods, err := c.Pods(ctx, selector)
	if err != nil {
		return err
	}
	nodes := map[string]bool{}
	for _, pod := range pods {
		nodes[pod.Spec.NodeName] = true
	}
	if len(pods) < 2 || len(nodes) < len(pods) {
		return fmt.Errorf("%d pods are on %d nodes", len(pods), len(nodes))
	}
	return nil
}

func upgrade(ctx context.Context, l *podlab.Lab) error {
	const newer = "/usr/local/bin"
	older, err := filepath.Abs(*olderPrograms)
	if err != nil {
		return err
	}
	first := l.Machines[0]
	c, err := l.Found(ctx, func(config string) string {
		return strings.Replace(config, kubernetesKey, kubernetesKey+"  programs: "+older+"\n", 1)
	}, l.Machines...)
	if err != nil {
		return err
	}
	if err := errors.Join(c.AwaitNodes(ctx, len(l.Machines)), l.AwaitServices(ctx)); err != nil {
		return err
	}
	web, err := c.Deploy(ctx, "web", len(l.Machines))
	if err != nil {
		return err
	}
	before, err := versions(ctx, c)
	if err != nil {
		return err
	}
	return underLoad(ctx, c, web, "upgrade from "+before[0], func() error {
		if err := rollOut(ctx, first, older, newer); err != nil {
			return err
		}
		err := podlab.Await(ctx, "the new version", func() error {
			now, err := versions(ctx, c)
			if err == nil && slices.Contains(now, before[0]) {
				return fmt.Errorf("the API server and the kubelets are at %v", now)
			}
			return err
		})
		return errors.Join(err, l.AwaitServices(ctx))
	})
}

// versions lists that of an API server, and then those of the kubelets.
func versions(ctx context.Context, c *podlab.Cluster) ([]string, error) {
	var server struct{ GitVersion string }
	var nodes corev1.NodeList
	err := errors.Join(c.Get(ctx, "/version", &server), c.Get(ctx, "/api/v1/nodes", &nodes))
	all := []string{server.GitVersion}
	for _, node := range nodes.Items {
		all = append(all, node.Status.NodeInfo.KubeletVersion)
	}
	return all, err
}

// underLoad makes a change while clients write to the API and ask the application, and fails if one of their requests does.
// A write that meets an excused error is only counted.
func underLoad(ctx context.Context, c *podlab.Cluster, web netip.AddrPort, what string, change func() error, excused ...error) error {
	load, err := startAPILoad(c)
	if err != nil {
		return err
	}
	defer load.Stop()
	probe := traffic.Client{From: c.Host, To: web, Timeout: requestTimeout}.Probe(requestEvery)
	defer probe.Stop()
	began := time.Now()
	if err := change(); err != nil {
		return err
	}
	fmt.Printf("%s: took %.0f s\n", what, time.Since(began).Seconds())
	time.Sleep(afterwards)
	writes, err := report(ctx, load, what+", the API")
	requests := probe.Stop()
	fmt.Printf("%s, the application: longest gap %.2f s; %d requests answered, %d failed\n",
		what, requests.Gap().Seconds(), len(requests.Answers), len(requests.Failures))
	for _, kind := range excused {
		writes.Failures = slices.DeleteFunc(writes.Failures, func(err error) bool { return errors.Is(err, kind) })
	}
	if writes.Gap > resumeLimit {
		err = errors.Join(err, fmt.Errorf("writes paused for %s", writes.Gap))
	}
	return errors.Join(slices.Concat([]error{err}, writes.Failures, requests.Failures)...)
}
