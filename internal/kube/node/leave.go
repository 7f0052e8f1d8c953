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
	list, err := runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	ids := phrase.Each(list.GetItems(), (*runtimeapi.PodSandbox).GetId)
	errs := []error{err, stopSandboxes(ctx, runtime, ids)}
	for _, id := range ids {
		_, err := runtime.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id})
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("ending the pods: %w", err)
	}
	return errors.Join(removeNetwork(ctx, runtime), s.removeProxy(ctx))
}
