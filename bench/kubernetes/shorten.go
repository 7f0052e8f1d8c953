package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"syscall"

	"drover/internal/lab/podlab"
)

var longFile = flag.String("long", "e2e/testdata/kubernetes-long.yaml", "for shorten: the file that earlier releases wrote")

// shortKeys are those of the guide. Each line but the first two keeps drover away from a part of kubeadm's.
const shortKeys = kubernetesKey + `  api: api
  kubelet: off
  kube_proxy: off
  cluster_dns: off
  network: off
  apiserver: {flags: {kubelet-certificate-authority: null}}
`

// shortenTrial is a member and a worker, both with kubeadm's kubelet and a network made by hand.
type shortenTrial struct {
	*podlab.Lab
	member, worker *podlab.Machine
	units          map[*podlab.Machine]*podlab.Process // of kubeadm's kubelets
}

// shorten follows "From the long file" in docs/guides/kubernetes.md.
func shorten(ctx context.Context, l *podlab.Lab) error {
	s := &shortenTrial{Lab: l, member: l.Machines[0], worker: l.Machines[1], units: map[*podlab.Machine]*podlab.Process{}}
	return tell(ctx, "shorten",
		step{"the long file runs a control plane", s.found},
		step{"kubeadm joins both machines, and they run pods", s.joinByKubeadm},
		step{"the short file takes over the control plane", s.takePlane},
		step{"and cluster DNS", func(ctx context.Context) error { return s.drop(ctx, "cluster_dns: off", reaches) }},
		step{"and the member's kubelet, with no restart of a pod", s.takeKubelet},
		step{"the API server verifies the kubelets", s.verifyKubelets},
		step{"the worker joins anew, and drover runs kube-proxy and the network", s.takeTheRest},
	)
}

// drop takes a line out of the config, and waits for some scripts.
func (s *shortenTrial) drop(ctx context.Context, line string, scripts ...string) error {
	if err := rollOut(ctx, s.member, "  "+line+"\n", ""); err != nil {
		return err
	}
	return until(ctx, s.member, scripts...)
}

func (s *shortenTrial) found(ctx context.Context) error {
	long, err := os.ReadFile(*longFile)
	if err != nil {
		return err
	}
	return inTurn(
		func() error {
			return once(ctx, s.member, fmt.Sprintf("drover init /etc/drover --preset kubernetes --nodes %s --address %s; cd /etc/drover/pki; rm drover.* encryption.yaml",
				s.member.IP(), s.LAN.Addr(100)))
		},
		func() error {
			return s.member.WriteFile(ctx, podlab.ConfigFile, strings.Replace(string(long), ", 198.51.100.12, 198.51.100.13", "", 1))
		},
		s.member.StartDrover,
		func() error {
			_, err := s.Connect(ctx, s.member, podlab.ConfigDir+"/pki/admin.conf")
			return err
		},
		func() error { return until(ctx, s.member, "k get serviceaccount default") },
	)
}

func (s *shortenTrial) joinByKubeadm(ctx context.Context) error {
	version, err := kubeadmVersion(ctx, s.member)
	if err != nil {
		return err
	}
	images, err := kubeadmImages([]string{"registry.k8s.io/kube-proxy:" + version})
	if err != nil {
		return err
	}
	if err := s.member.WriteFile(ctx, "/run/kubeadm.yml", fmt.Sprintf(kubeProxyConfig, version, s.LAN.Addr(100).String()+":6443")); err != nil {
		return err
	}
	command, err := s.member.Shell(ctx, `admin="--kubeconfig /etc/drover/pki/admin.conf"
		for phase in "upload-config all" bootstrap-token "addon all"; do kubeadm init phase $phase --config /run/kubeadm.yml $admin >&2; done
		kubeadm token create --print-join-command $admin`)
	if err != nil {
		return err
	}
	for i, m := range s.Machines {
		other := s.Machines[1-i]
		err := inTurn(
			func() error { return m.Import(ctx, images...) },
			func() (err error) {
				s.units[m], err = startKubelet(m)
				return err
			},
			func() error { return once(ctx, m, command) },
			func() error { // the subnets are given out in order
				return m.WriteFile(ctx, "/etc/cni/net.d/lab.conflist", fmt.Sprintf(bridgeConfig, fmt.Sprintf("10.244.%d.0/24", i)))
			},
			func() error { return once(ctx, m, fmt.Sprintf("ip route add 10.244.%d.0/24 via %s", 1-i, other.IP())) },
			func() error { return until(ctx, s.member, runOn(m), "k exec on-"+m.Name+" -- hostname") },
		)
		if err != nil {
			return err
		}
	}
	return once(ctx, s.member, "k expose pod on-n1 --port 80 --target-port 8080")
}

func (s *shortenTrial) takePlane(ctx context.Context) error {
	return inTurn(
		func() error { return once(ctx, s.member, "drover kube certs /etc/drover/pki") },
		func() error {
			return s.member.Edit(ctx, podlab.ConfigFile, func(long string) string {
				head, _, _ := strings.Cut(long, "x-ready:")
				return head + shortKeys
			})
		},
		func() error { return once(ctx, s.member, "drover apply --wait "+podlab.ConfigFile) },
		func() error { return until(ctx, s.member, "k logs on-n2") },
	)
}

// disableKubelet is `systemctl disable --now kubelet`.
func (s *shortenTrial) disableKubelet(ctx context.Context, m *podlab.Machine) error {
	return inTurn(
		func() error { return s.units[m].Signal(syscall.SIGKILL) },
		func() error { return m.SignalAll(ctx, "kubelet", syscall.SIGTERM) },
		func() error { return until(ctx, m, "! pgrep -x kubelet") },
	)
}

func (s *shortenTrial) takeKubelet(ctx context.Context) error {
	if err := s.disableKubelet(ctx, s.member); err != nil {
		return err
	}
	return s.drop(ctx, "kubelet: off", "k logs on-n1", reaches, "k get pods -o jsonpath={..restartCount} | grep -x '0 0'")
}

func (s *shortenTrial) verifyKubelets(ctx context.Context) error {
	return inTurn(
		func() error {
			return once(ctx, s.worker, "echo 'serverTLSBootstrap: true' >>/var/lib/kubelet/config.yaml")
		},
		func() error { return s.worker.SignalAll(ctx, "kubelet", syscall.SIGTERM) },
		func() error {
			return s.drop(ctx, "apiserver: {flags: {kubelet-certificate-authority: null}}", "k logs on-n1", reaches)
		},
	)
}

func (s *shortenTrial) takeTheRest(ctx context.Context) error {
	return inTurn(
		func() error { return once(ctx, s.member, "k drain n2 --ignore-daemonsets --force") },
		func() error { return s.disableKubelet(ctx, s.worker) },
		func() error { return once(ctx, s.member, "k delete node n2") },
		func() error { return join(ctx, s.member, s.worker) },
		func() error {
			return until(ctx, s.member, "k get node n2", "k -n kube-system delete daemonset kube-proxy --cascade=foreground")
		},
		func() error { return s.drop(ctx, "kube_proxy: off") },
		func() error {
			return podlab.Each(s.Machines, func(m *podlab.Machine) error { return once(ctx, m, "rm /etc/cni/net.d/lab.conflist") })
		},
		func() error {
			return s.drop(ctx, "network: off", runOn(s.worker), reaches, "! drover status | grep kubernetes-")
		},
	)
}
