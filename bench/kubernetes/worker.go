package main

import (
	"context"
	"fmt"
	"strings"
	"syscall"

	"drover/internal/lab/podlab"
)

// workerTrial is a member and a worker.
type workerTrial struct {
	*podlab.Lab
	member, worker *podlab.Machine
}

func workerLife(ctx context.Context, l *podlab.Lab) error {
	w := &workerTrial{Lab: l, member: l.Machines[0], worker: l.Machines[1]}
	if _, err := l.Found(ctx, nil, w.member); err != nil {
		return err
	}
	return tell(ctx, "worker",
		step{"a worker joins", func(ctx context.Context) error { return join(ctx, w.member, w.worker) }},
		step{"pods reach each other, and the worker has no key", w.runPods},
		step{"a restart of drover, and of the kubelets with new settings, disturbs no pod", w.change},
		step{"the worker comes back from a power cut", w.powerCut},
		step{"`network: off` and `kube_proxy: off` remove what drover made", w.turnOff},
		step{"the worker leaves and joins again, and its certificates rotate", w.rotate},
	)
}

func join(ctx context.Context, member, worker *podlab.Machine) error {
	if err := until(ctx, member, "drover kube token >/run/join"); err != nil {
		return err
	}
	command, err := member.ReadFile(ctx, "/run/join")
	if err != nil {
		return err
	}
	if _, err := worker.Shell(ctx, command); err != nil {
		return err
	}
	return worker.StartDrover()
}

func (w *workerTrial) runPods(ctx context.Context) error {
	for _, m := range w.Machines {
		err := until(ctx, w.member, runOn(m))
		if err != nil {
			return err
		}
	}
	key, err := w.member.Shell(ctx, "sed -n 2p /etc/drover/pki/ca.key; cat /etc/drover/secret")
	if err != nil {
		return err
	}
	if err := until(ctx, w.member, "k expose pod on-n1 --port 80 --target-port 8080", reaches); err != nil {
		return err
	}
	_, err = w.worker.Shell(ctx, fmt.Sprintf("! grep -rlF '%s' /etc/drover /var/lib/drover-kubernetes /var/lib/kubelet/pki", strings.TrimSpace(key)))
	return err
}

// runOn is the script that runs the pod on-NAME on a machine.
func runOn(m *podlab.Machine) string {
	return fmt.Sprintf(`k run on-%[1]s --image %[2]s --overrides '{"spec": {"nodeSelector": {"kubernetes.io/hostname": "%[1]s"}}}'`, m.Name, podlab.AppImage)
}

// reaches needs the worker's serving certificate, its kube-proxy, its routes and the cluster's DNS.
const reaches = `k exec on-n2 -- sh -c "printf 'GET / HTTP/1.0\r\n\r\n' | nc -w 3 on-n1 80" | grep 'on-n1 10.244'`

func stop(ctx context.Context, m *podlab.Machine) error {
	if err := m.Drover.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-m.Drover.Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *workerTrial) change(ctx context.Context) error {
	const install = "mkdir -p /opt/next && ln -sf /usr/local/bin/kube* /opt/next/"
	const capacity = "k get node n2 -o jsonpath={.status.capacity.pods} | grep -x "
	return inTurn(
		func() error { return podlab.Each(w.Machines, func(m *podlab.Machine) error { return stop(ctx, m) }) },
		func() error { return podlab.Each(w.Machines, (*podlab.Machine).StartDrover) },
		func() error { return until(ctx, w.member, install) },
		func() error { return addKeys(ctx, w.member, "programs: /opt/next", "kubelet: {config: {maxPods: 77}}") },
		func() error { return until(ctx, w.member, "drover status | grep 'n2: .*/opt/next'", capacity+"110") },
		func() error { return until(ctx, w.worker, install) },
		func() error {
			return until(ctx, w.member, capacity+"77", "! drover status | grep kubernetes-node", reaches,
				"k get pods -o jsonpath={..restartCount} | grep -x '0 0'")
		},
	)
}

// powerCut makes the worker's pod anew, as it may have been evicted meanwhile.
func (w *workerTrial) powerCut(ctx context.Context) error {
	return inTurn(
		w.worker.PowerOff,
		func() error { return w.worker.PowerOn(ctx) },
		func() error {
			return until(ctx, w.member, "k delete pod on-n2 --ignore-not-found --now", runOn(w.worker), reaches)
		},
	)
}

const noTrace = `! { ip route; ip link; ls /etc/cni/net.d; nft list ruleset; } | grep -E 'cni0|proto 118|drover-pods|drover.conflist|KUBE-SERVICES'`

func (w *workerTrial) turnOff(ctx context.Context) error {
	err := addKeys(ctx, w.member, "network: off", "kube_proxy: off", "controller_manager: {flags: {cluster-signing-duration: 3m}}")
	if err != nil {
		return err
	}
	return podlab.Each(w.Machines, func(m *podlab.Machine) error { return until(ctx, m, noTrace) })
}

func (w *workerTrial) rotate(ctx context.Context) error {
	const twice = "ls /var/lib/kubelet/pki | grep -c 'kubelet-%s-[0-9f]' | grep -vx '[01]'"
	return inTurn(
		func() error { return until(ctx, w.worker, "drover kube leave 2>&1 | grep 'still runs'") },
		func() error { return stop(ctx, w.worker) },
		func() error {
			return until(ctx, w.worker, "drover kube leave", `test -z "$(ctr -n k8s.io tasks list -q)"`)
		},
		func() error { return until(ctx, w.member, "k delete node n2") },
		func() error { return join(ctx, w.member, w.worker) },
		func() error { return until(ctx, w.worker, fmt.Sprintf(twice, "client"), fmt.Sprintf(twice, "server")) },
		func() error { return until(ctx, w.member, "k get --raw /api/v1/nodes/n2/proxy/healthz") },
	)
}
