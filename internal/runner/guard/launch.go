package guard

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"drover/internal/config"
	"drover/internal/runner/cgroup"
	"drover/internal/runner/proc"
)

// launchOnce starts a process or a container.
func (l life) launchOnce(ctx context.Context, launch *Launch) (instance, error) {
	if err := l.awaitData(ctx, launch); err != nil {
		return nil, err
	}
	for _, port := range launch.Ports {
		// Else a stranger on the port could pass the replica's check.
		if !PortFree(launch.Address, port) {
			return nil, takenPort(port)
		}
	}
	if launch.Workload.StoreCredentials != "" {
		var err error
		if launch, err = l.withCredentials(ctx, launch); err != nil {
			return nil, err
		}
	}
	if launch.Workload.Image != "" {
		return l.startContainer(ctx, launch)
	}
	return l.startProcess(ctx, launch)
}

type takenPort uint16

func (p takenPort) Error() string {
	return fmt.Sprintf("port %d is in use by another program", uint16(p))
}

// PortFree reports whether nothing listens on a TCP port of an address.
func PortFree(addr netip.Addr, port uint16) bool {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, port)))
	if err == nil {
		listener.Close()
	}
	return !errors.Is(err, syscall.EADDRINUSE)
}

// name is that of the replica's cgroup or container. Several nodes may share a
// kernel or an engine, but not a folder.
func (l *Launch) name() string {
	sum := sha256.Sum256([]byte(l.Folders.Own))
	return fmt.Sprintf("%s-%d-%x", l.Service, l.Index, sum[:6])
}

// mark is in the environment of all of the replica's processes.
func (l *Launch) mark() string { return "DROVER_REPLICA=" + l.name() }

// sweep ends what has outlived an earlier guard.
func (l *Launch) sweep() {
	for proc.KillMarked(l.mark()) {
		time.Sleep(tick)
	}
	cgroup.Find().Remove(l.name())
}

// isNodeAgent reports whether this is the parent of a kubelet. The watchdog that it starts must outlive it.
func (l *Launch) isNodeAgent() bool {
	return l.Service == config.ServiceKubelet && l.Workload.User == "root" && slices.Contains(l.Workload.Command, config.KubeNodeCommand)
}

// Variables returns the values of the replica's ${VARIABLES}.
func (l *Launch) Variables() map[string]string {
	values := map[string]string{
		config.EnvService: l.Service, config.EnvIndex: strconv.Itoa(l.Index), config.EnvName: fmt.Sprintf("%s-%d", l.Service, l.Index),
		config.EnvReplicas: strconv.Itoa(l.Count), config.EnvNode: l.Node, config.EnvAddress: l.Address.String(),
		config.EnvHost: cmp.Or(l.Host, l.Address.String()), config.EnvPeers: strings.Join(l.Peers, ","),
		config.EnvDataDir: l.Folders.Data, config.EnvFiles: l.filesDir(), config.EnvFence: strconv.FormatUint(l.Fence, 10),
	}
	if l.Once != nil {
		maps.Copy(values, l.Once.Variables)
	}
	for i, port := range l.Workload.Ports {
		number := strconv.Itoa(int(cmp.Or(port.Inside, l.Ports[port.Name])))
		values[config.PortVariable(port.Name)] = number
		if i == 0 {
			values[config.EnvPort] = number
		}
	}
	return values
}

// Expand fills in the replica's variables.
func (l *Launch) Expand(texts ...string) (expanded []string) {
	values := l.Variables()
	for _, text := range texts {
		expanded = append(expanded, config.Expand(text, values))
	}
	return expanded
}

// path expands a path of the config, and makes it absolute.
func (l *Launch) path(text string) string {
	if text = l.Expand(text)[0]; filepath.IsAbs(text) {
		return text
	}
	return filepath.Join(l.Folders.Base, text)
}

// environment adds drover's variables and then the service's own to env.
func (l *Launch) environment(env map[string]string) (list []string) {
	values := l.Variables()
	for name, value := range values {
		env["DROVER_"+name] = value
		if name == config.EnvPort {
			env[name] = value
		}
	}
	for name, text := range l.Workload.Env {
		env[name] = config.Expand(text, values)
	}
	maps.Copy(env, l.Workload.SecretEnv)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return append(list, l.mark())
}
