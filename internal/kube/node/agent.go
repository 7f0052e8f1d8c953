// Package node is the agent on each machine that runs pods. It is the kubelet's parent,
// starts kube-proxy, and keeps the pod network. It needs only the Kubernetes API, so the
// same code serves a member, where it is a replica, and a worker.
package node

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"drover/internal/disk"
	"drover/internal/kube"
	"drover/internal/kube/fence"
	"drover/internal/wakeup"
)

// Agent is what the parts of the agent share.
type Agent struct {
	Settings Settings
	Log      *slog.Logger
	Client   *kube.Client // as the kubelet's user
	Runtime  runtimeapi.RuntimeServiceClient
	Kubelet  *Kubelet
	*problems

	runtime runtimeSettings
	network *network
	fence   *fence.Fence
	fail    context.CancelCauseFunc // ends the agent, which is then started again
}

// parts run beside the kubelet until their context ends.
func (a *Agent) parts() []func(context.Context) {
	return []func(context.Context){
		a.publish,
		a.network.keep,
		a.keepVolumes,
		a.watchAddress,
		a.cleanUpProxy,
	}
}

// RunKubelet runs the agent until ctx ends or the kubelet exits. It leaves the pods and
// their network as they are.
func RunKubelet(ctx context.Context, log *slog.Logger, settings Settings) error {
	held, err := lock(kubeletLock)
	if err != nil {
		return err
	}
	defer held.Close()
	a, err := newAgent(log, settings)
	if err != nil {
		return err
	}
	defer a.Client.Close()
	stopFence, err := a.runFence(ctx)
	if err != nil {
		return err
	}
	defer stopFence()
	if err := a.prepare(ctx); err != nil {
		return err
	}
	var parts sync.WaitGroup
	running, fail := context.WithCancelCause(ctx)
	a.fail = fail
	for _, part := range a.parts() {
		parts.Go(func() { part(running) })
	}
	if a.awaitFence(running) {
		fail(a.Kubelet.run(running))
	}
	parts.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(running)
}

func newAgent(log *slog.Logger, settings Settings) (a *Agent, err error) {
	a = &Agent{Settings: settings, Log: log}
	if err := settings.ensureCertificate(certDir, time.Now()); err != nil {
		return nil, err
	}
	if a.Client, err = settings.client(); err != nil {
		return nil, err
	}
	a.problems = newProblems(log, a.Client, settings.Name)
	return a, nil
}

// prepare does what must come before the kubelet.
func (a *Agent) prepare(ctx context.Context) (err error) {
	if a.Runtime, a.runtime, err = connectRuntime(ctx, a.Settings.runtimeEndpoint()); err != nil {
		return err
	}
	if a.Kubelet, err = newKubelet(a.Settings, a.runtime); err != nil {
		return err
	}
	if err := disk.Save(lastFile, lastSettings{lastFormat, a.Settings.KubeNode}); err != nil {
		a.Log.Warn("cannot note the settings", "error", err) // on a full disk, the kubelet must start and make room
	}
	a.network = newNetwork(a)
	a.network.prepare(ctx)
	return nil
}

// watchAddress ends the agent once the machine has lost its address. The next one is told the new one.
func (a *Agent) watchAddress(ctx context.Context) {
	const patience = 30 * time.Second
	for seen := time.Now(); wakeup.Sleep(ctx, patience/6); {
		if isLocal(a.Settings.Address) {
			seen = time.Now()
		} else if time.Since(seen) > patience {
			a.fail(fmt.Errorf("this machine no longer has the address %s", a.Settings.Address))
		}
	}
}

// isLocal reports whether the machine has an address. In doubt it does.
func isLocal(address netip.Addr) bool {
	own, err := net.InterfaceAddrs()
	return err != nil || slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(address.AsSlice())
	})
}
