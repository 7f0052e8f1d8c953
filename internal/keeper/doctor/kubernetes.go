package doctor

import (
	"cmp"
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
)

const (
	containerdSocket = "unix:///run/containerd/containerd.sock"
	runtimeTimeout   = 2 * time.Second
)

func runsKubelet(self Self) bool {
	cluster := self.Config.KubeCluster()
	return cluster != nil && cluster.Kubelet != nil && cluster.Kubelet.Where.Matches(self.Labels) && !self.NoExec
}

// checkPodRuntime looks for what the kubelet needs on a node that is to run pods.
func (c *chart) checkPodRuntime(ctx context.Context, self Self) {
	if !runsKubelet(self) {
		return
	}
	cluster := self.Config.KubeCluster()
	c.checked(topicEngine)
	endpoint := cmp.Or(cluster.Kubelet.RuntimeEndpoint(), containerdSocket)
	conn, err := (&net.Dialer{Timeout: runtimeTimeout}).DialContext(ctx, "unix", strings.TrimPrefix(endpoint, "unix://"))
	if err == nil {
		_ = conn.Close() // nothing was sent
	} else {
		f := c.problem(topicEngine, "engine-missing", "it cannot run pods, as no container runtime answers: %v", err)
		f.Advice = "Install containerd, and start it:"
		f.Commands = []api.Remedy{{Tool: "containerd", Command: "systemctl enable --now containerd"}}
	}
	if missing := missingPlugins(); cluster.Network && len(missing) > 0 {
		c.problem(topicEngine, "program-missing", "pods get no network, as the CNI plug-ins %s are in none of %s", and(missing), and(pluginFolders())).Advice =
			"Install the package containernetworking-plugins, or kubernetes-cni."
	}
}

// pluginFolders are where containerd's own build, Debian's and Fedora's look.
func pluginFolders() []string { return []string{"/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"} }

func missingPlugins() []string {
	return slices.DeleteFunc([]string{"bridge", "host-local", "loopback", "portmap"}, func(plugin string) bool {
		return slices.ContainsFunc(pluginFolders(), func(folder string) bool {
			_, err := os.Stat(filepath.Join(folder, plugin))
			return err == nil
		})
	})
}
