package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"drover/internal/wakeup"
)

// runtimePatience is for a runtime that starts at the same time as drover.
const runtimePatience = 20 * time.Second

// runtimeSettings are those with which the container runtime runs, whatever its files say now.
type runtimeSettings struct {
	cgroupDriver string
	confDir      string
	binDirs      []string
}

func connectRuntime(ctx context.Context, endpoint string) (runtimeapi.RuntimeServiceClient, runtimeSettings, error) {
	if strings.HasPrefix(endpoint, "/") {
		endpoint = "unix://" + endpoint
	}
	soon := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 2, MaxDelay: time.Second}, MinConnectTimeout: runtimePatience}
	conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithConnectParams(soon))
	if err != nil {
		return nil, runtimeSettings{}, err
	}
	client := runtimeapi.NewRuntimeServiceClient(conn)
	ctx, cancel := context.WithTimeout(ctx, runtimePatience)
	defer cancel()
	answer, err := client.Status(ctx, &runtimeapi.StatusRequest{Verbose: true}, grpc.WaitForReady(true))
	if err == nil {
		return client, parseRuntimeSettings(answer.GetInfo()["config"]), nil
	}
	_ = conn.Close() // it fails only if it is closed
	if status.Code(err) == codes.Unimplemented {
		return nil, runtimeSettings{}, fmt.Errorf(`containerd at %s does not serve Kubernetes; `+
			`take "cri" out of disabled_plugins in /etc/containerd/config.toml, and restart containerd`, endpoint)
	}
	return nil, runtimeSettings{}, fmt.Errorf("containerd does not answer at %s; install and start it: %s", endpoint, status.Convert(err).Message())
}

// parseRuntimeSettings reads what containerd says of itself. Other runtimes get the defaults,
// and tell the kubelet their cgroup driver themselves.
func parseRuntimeSettings(text string) runtimeSettings {
	var said struct {
		Containerd struct {
			DefaultRuntimeName string
			Runtimes           map[string]struct{ Options struct{ SystemdCgroup bool } }
		}
		CNI struct {
			BinDir, ConfDir string
			BinDirs         []string
		}
	}
	_ = json.Unmarshal([]byte(text), &said) // what is missing has a default
	settings := runtimeSettings{cgroupDriver: "cgroupfs", confDir: cmp.Or(said.CNI.ConfDir, "/etc/cni/net.d"), binDirs: said.CNI.BinDirs}
	if said.Containerd.Runtimes[said.Containerd.DefaultRuntimeName].Options.SystemdCgroup {
		settings.cgroupDriver = "systemd"
	}
	if len(settings.binDirs) == 0 {
		settings.binDirs = []string{cmp.Or(said.CNI.BinDir, "/opt/cni/bin")}
	}
	return settings
}

func runningSandboxes(ctx context.Context, runtime runtimeapi.RuntimeServiceClient) ([]*runtimeapi.PodSandbox, error) {
	ready := &runtimeapi.PodSandboxFilter{State: &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY}}
	list, err := runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: ready})
	return list.GetItems(), err
}

// sandboxesIn lists the running pods that have an address of their own within a range.
func sandboxesIn(ctx context.Context, runtime runtimeapi.RuntimeServiceClient, within netip.Prefix) (ids []string, err error) {
	running, err := runningSandboxes(ctx, runtime)
	for _, sandbox := range running {
		answer, _ := runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: sandbox.GetId()}) // it may have ended
		ip, _ := netip.ParseAddr(answer.GetStatus().GetNetwork().GetIp())
		if within.Contains(ip) {
			ids = append(ids, sandbox.GetId())
		}
	}
	return ids, err
}

// stopSandboxes ends pods, and gives their containers some time for that. A kubelet starts them again.
func stopSandboxes(ctx context.Context, runtime runtimeapi.RuntimeServiceClient, ids []string) error {
	const graceSeconds = 10
	errs := make([]error, len(ids))
	wakeup.All(ids, func(i int, id string) {
		list, _ := runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{PodSandboxId: id}})
		for _, container := range list.GetContainers() {
			_, _ = runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: container.GetId(), Timeout: graceSeconds}) // else it is killed
		}
		_, errs[i] = runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})
	})
	return errors.Join(errs...)
}
