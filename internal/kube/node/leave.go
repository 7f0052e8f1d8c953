package node

import (
	"context"
	"errors"
	"fmt"
	"os"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"drover/internal/disk"
	"drover/internal/phrase"
)

// Leave ends the pods of a machine whose kubelet has stopped, and removes their network,
// kube-proxy's rules, the node's identity and a worker's file. It keeps volumes and images.
func Leave(ctx context.Context, workerFile string) error {
	for _, path := range []string{workerLock, kubeletLock} {
		held, err := lock(path)
		if errors.Is(err, errRunning) {
			return errors.New("drover still runs a kubelet here; on a worker run `systemctl disable --now drover` first, and on a member `drover drain`")
		} else if err != nil {
			return err
		}
		defer held.Close()
	}
	var last lastSettings
	if err := disk.Load(lastFile, lastFormat, &last); err != nil {
		return err
	}
	if _, err := os.Stat(workerFile); err != nil && last.Format == 0 {
		return errors.New("drover has made this machine no node of Kubernetes")
	}
	if last.Format > 0 {
		if err := removePods(ctx, Settings{KubeNode: last.Node}); err != nil {
			return err
		}
	}
	return errors.Join(os.RemoveAll(certDir), os.RemoveAll(workerDir), remove(workerSettingsFile), remove(lastFile), remove(workerFile))
}

func removePods(ctx context.Context, s Settings) error {
	runtime, _, err := connectRuntime(ctx, s.runtimeEndpoint())
	if err != nil {
		return err
	}
	all, err := runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return err
	}
	ids := phrase.Each(all.GetItems(), (*runtimeapi.PodSandbox).GetId)
	unstopped := stopSandboxes(ctx, runtime, ids)
	// A runtime that has no network ends a pod, and then fails to clear it away. The next kubelet does that.
	if running, err := runningSandboxes(ctx, runtime); err != nil || len(running) > 0 {
		return fmt.Errorf("cannot end the pods: %w", errors.Join(err, unstopped))
	}
	for _, id := range ids {
		_, _ = runtime.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id}) // likewise
	}
	return errors.Join(removeNetwork(ctx, runtime), s.removeProxy(ctx))
}
