package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"drover/internal/lab/controlplane"
	"drover/internal/lab/podlab"
	"drover/internal/lab/traffic"
)

var etcdProgram = flag.String("etcd", "bin/etcd", "for kubeadm: an etcd from 3.6 on")

// kubeletUnit does what the kubelet's systemd unit would: it starts it, again and again, with
// what kubeadm has written. The flags after --node-ip suit a lab machine.
const kubeletUnit = `while sleep 1; do
	test -f /var/lib/kubelet/kubeadm-flags.env -a -f /var/lib/kubelet/config.yaml || continue
	. /var/lib/kubelet/kubeadm-flags.env
	kubelet $KUBELET_KUBEADM_ARGS --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
		--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --node-ip="$0" \
		--cgroup-driver=cgroupfs --oom-score-adj=0 --image-gc-high-threshold=100 --eviction-hard='nodefs.available<1Mi'
done`

// kube-proxy's pod is privileged, and by default it would resize the real machine's table of connections.
const kubeProxyConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
controlPlaneEndpoint: %s
networking: {podSubnet: 10.244.0.0/16}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
conntrack: {maxPerCore: 0}
oomScoreAdj: 0
`

const bridgeConfig = `{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "isDefaultGateway": true,
	"ipam": {"type": "host-local", "subnet": %q}}]}`

var joinCommand = regexp.MustCompile(`kubeadm join [^\n]*\\\n[^\n]*\\\n\s*--control-plane --certificate-key \w+`)

// kubeadm follows docs/guides/kubeadm.md.
func kubeadm(ctx context.Context, l *podlab.Lab) error {
	first, address := l.Machines[0], l.LAN.Addr(100)
	version, err := kubeadmVersion(ctx, first)
	if err != nil {
		return err
	}
	if err := prepareForKubeadm(ctx, l, version); err != nil {
		return err
	}

	began, endpoint := time.Now(), address.String()+":6443"
	printed, err := first.Run(ctx, "kubeadm", "init", "--upload-certs", "--control-plane-endpoint", endpoint,
		"--apiserver-cert-extra-sans", "api.k8s.internal", "--apiserver-advertise-address", first.IP().String(),
		"--pod-network-cidr", "10.244.0.0/16", "--kubernetes-version", version, "--skip-phases", "addon")
	if err != nil {
		return err
	}
	fmt.Printf("kubeadm: init took %.0f s\n", time.Since(began).Seconds())
	c, err := l.Connect(ctx, first, "/etc/kubernetes/admin.conf")
	if err != nil {
		return err
	}
	if err := first.WriteFile(ctx, "/run/proxy.yaml", fmt.Sprintf(kubeProxyConfig, version, endpoint)); err != nil {
		return err
	}
	if _, err := first.Shell(ctx, "kubeadm init phase addon kube-proxy --config /run/proxy.yaml"); err != nil {
		return err
	}
	for _, m := range l.Machines[1:] {
		began := time.Now()
		if _, err := m.Shell(ctx, joinCommand.FindString(printed)+" --apiserver-advertise-address "+m.IP().String()); err != nil {
			return err
		}
		fmt.Printf("kubeadm: %s joined the control plane in %.0f s\n", m, time.Since(began).Seconds())
	}
	if err := runPodOnKubeadm(ctx, l, c); err != nil {
		return err
	}
	return cutKubeadmsHolder(ctx, l, c)
}

// prepareForKubeadm starts drover, and gives each machine the images and the kubelet that Kubernetes' packages and registry would.
func prepareForKubeadm(ctx context.Context, l *podlab.Lab, version string) error {
	first := l.Machines[0]
	_, err := first.Shell(ctx, fmt.Sprintf("drover init /etc/drover --preset kubeadm --cluster k8s --nodes %s,%s,%s --address %s",
		first.IP(), l.Machines[1].IP(), l.Machines[2].IP(), l.LAN.Addr(100)))
	if err != nil {
		return err
	}
	names, err := first.Run(ctx, "kubeadm", "config", "images", "list", "--kubernetes-version", version)
	if err != nil {
		return err
	}
	images, err := kubeadmImages(strings.Fields(names))
	if err != nil {
		return err
	}
	return podlab.Each(l.Machines, func(m *podlab.Machine) error {
		if m != first {
			if err := first.CopyTo(ctx, m, podlab.ConfigDir); err != nil {
				return err
			}
		}
		if err := m.Import(ctx, images...); err != nil {
			return err
		}
		if err := m.StartDrover(); err != nil {
			return err
		}
		_, err := startKubelet(m)
		return err
	})
}

func kubeadmVersion(ctx context.Context, m *podlab.Machine) (string, error) {
	version, err := m.Run(ctx, "kubeadm", "version", "--output=short")
	return strings.TrimSpace(version), err
}

func startKubelet(m *podlab.Machine) (*podlab.Process, error) {
	return m.Start("sh", "-c", kubeletUnit, m.IP().String())
}

func kubeadmImages(names []string) ([]podlab.Image, error) {
	etcd, err := filepath.Abs(*etcdProgram)
	if err != nil {
		return nil, err
	}
	// Some builds are static, and ask for the loader all the same.
	loaders, _ := filepath.Glob("/lib*/ld-linux*")
	extensions, _ := filepath.Glob("/usr/lib/*/xtables/*.so")
	var images []podlab.Image
	for _, name := range names {
		program, _, _ := strings.Cut(filepath.Base(name), ":")
		image := podlab.Image{Name: name, Programs: map[string]string{"/usr/local/bin/" + program: program}}
		files := loaders
		switch program {
		case "pause", "coredns":
			continue // every machine has them
		case "etcd":
			image.Programs["/usr/local/bin/etcd"] = etcd
		case "kube-proxy":
			files = slices.Concat(loaders, extensions, []string{"/etc/protocols"})
			for _, tool := range []string{"iptables", "iptables-save", "iptables-restore", "conntrack"} {
				image.Programs["/usr/sbin/"+tool], _ = exec.LookPath(tool)
			}
		}
		for _, file := range files {
			image.Programs[file] = file
		}
		images = append(images, image)
	}
	return images, nil
}

// runPodOnKubeadm gives each node a bridge for its pods, and asks a pod through its node's port.
func runPodOnKubeadm(ctx context.Context, l *podlab.Lab, c *podlab.Cluster) error {
	for _, m := range l.Machines {
		err := podlab.Await(ctx, "a range for pods", func() error {
			var node corev1.Node
			if err := c.Get(ctx, "/api/v1/nodes/"+m.Name, &node); err != nil {
				return err
			}
			if node.Spec.PodCIDR == "" {
				return fmt.Errorf("%s has none", m)
			}
			return m.WriteFile(ctx, "/etc/cni/net.d/lab.conflist", fmt.Sprintf(bridgeConfig, node.Spec.PodCIDR))
		})
		if err != nil {
			return err
		}
	}
	for _, args := range []string{
		"taint nodes --all node-role.kubernetes.io/control-plane-",
		"run web --labels=app=web --image=" + podlab.AppImage,
		"create service nodeport web --tcp=8080 --node-port=30080",
	} {
		if _, err := c.Kubectl(ctx, strings.Fields(args)...); err != nil {
			return err
		}
	}
	if err := c.AwaitNodes(ctx, len(l.Machines)); err != nil {
		return err
	}
	pods, err := c.AwaitPods(ctx, "app=web", 1)
	if err != nil {
		return err
	}
	port, err := netip.ParseAddrPort(pods[0].Status.HostIP + ":30080")
	if err != nil {
		return err
	}
	err = podlab.Await(ctx, "the pod's answer", func() error {
		_, err := traffic.Client{From: l.Client, To: port, Timeout: 2 * time.Second}.Get()
		return err
	})
	if err != nil {
		return err
	}
	logs, err := c.Kubectl(ctx, "logs", "web")
	fmt.Printf("kubeadm: a pod answers at %s, and kubectl logs shows %q\n", port, logs)
	return err
}

func cutKubeadmsHolder(ctx context.Context, l *podlab.Lab, c *podlab.Cluster) error {
	holder, err := l.Holder(ctx, l.LAN.Addr(100))
	if err != nil {
		return err
	}
	load, err := startAPILoad(c)
	if err != nil {
		return err
	}
	defer load.Stop()
	if _, err := load.Read(ctx); err != nil {
		return err
	}
	if err := holder.PowerOff(); err != nil {
		return err
	}
	time.Sleep(watchFor)
	if _, err := report(ctx, load, "kubeadm: the holder loses power"); err != nil {
		return err
	}
	if err := holder.PowerOn(ctx); err != nil {
		return err
	}
	if _, err := startKubelet(holder); err != nil {
		return err
	}
	err = podlab.Await(ctx, "all API servers to get clients", func() error {
		stats, err := holder.Run(ctx, "drover", "stats", "--json")
		if err == nil && len(healthy.FindAllString(stats, -1)) < len(l.Machines) {
			return errors.New(stats)
		}
		return err
	})
	if err != nil {
		return err
	}
	time.Sleep(watchFor)
	if _, err := report(ctx, load, "kubeadm: it returns"); err != nil {
		return err
	}
	status, err := holder.Run(ctx, "drover", "status")
	fmt.Print(status)
	return err
}

var healthy = regexp.MustCompile(`"health":\s*"up"`)

func startAPILoad(c *podlab.Cluster) (*controlplane.Load, error) {
	return (&controlplane.Plane{Admin: c.Client}).Write()
}
