// Package plane looks after the control plane that drover runs: where pods find the
// API, and the leases of its elected programs. Every node does, and none leads: the
// writes are the same, or conditional.
package plane

import (
	"context"
	"errors"
	"net/netip"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/kube"
	"drover/internal/wakeup"
)

const (
	// apiService is the Service by which pods reach the API, in the default namespace.
	apiService = "kubernetes"
	apiPort    = "https"

	callTimeout = 5 * time.Second
	// restAfterWrite spaces the writes while API servers of an earlier config still write too.
	restAfterWrite = 250 * time.Millisecond
	retryEvery     = time.Second
)

// KeepEndpoints makes api the only endpoint of the Service "kubernetes", until ctx ends.
// report gets the result of each write.
func KeepEndpoints(ctx context.Context, client *kube.Client, api netip.AddrPort, report func(error)) {
	changed := make(chan struct{}, 1)
	stored := kube.NewMirror(client.EndpointSlices(metav1.NamespaceDefault), kube.MirrorOptions[*discoveryv1.EndpointSlice]{
		Fields: "metadata.name=" + apiService, Changed: changed,
	})
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { stored.Run(ctx) })
	want := endpointSlice(api)
	for wakeup.Wait(ctx, changed, retryEvery) {
		if !stored.Synced() || stored.Err() != nil {
			continue
		}
		if have := stored.List(); len(have) == 1 && reflect.DeepEqual(have[0].Endpoints, want.Endpoints) && reflect.DeepEqual(have[0].Ports, want.Ports) {
			report(nil)
			continue
		}
		report(write(ctx, client, api))
		wakeup.Sleep(ctx, restAfterWrite)
	}
}

// write leaves the slice as it is if the older object fails, so that both are tried again.
func write(ctx context.Context, client *kube.Client, api netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := client.Apply(ctx, endpoints(api))
	if err == nil {
		err = client.Apply(ctx, endpointSlice(api))
	}
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func endpointSlice(api netip.AddrPort) *discoveryv1.EndpointSlice {
	return &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: apiService, Namespace: metav1.NamespaceDefault, Labels: map[string]string{discoveryv1.LabelServiceName: apiService}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{api.Addr().String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}},
		Ports:       []discoveryv1.EndpointPort{{Name: new(apiPort), Port: new(int32(api.Port())), Protocol: new(corev1.ProtocolTCP)}},
	}
}

//nolint:staticcheck // API servers write Endpoints too, and programs such as Prometheus read them
func endpoints(api netip.AddrPort) *corev1.Endpoints {
	return &corev1.Endpoints{
		ObjectMeta: metav1.ObjectMeta{Name: apiService, Namespace: metav1.NamespaceDefault, Labels: map[string]string{discoveryv1.LabelSkipMirror: "true"}},
		Subsets: []corev1.EndpointSubset{{
			Addresses: []corev1.EndpointAddress{{IP: api.Addr().String()}},
			Ports:     []corev1.EndpointPort{{Name: apiPort, Port: int32(api.Port()), Protocol: corev1.ProtocolTCP}},
		}},
	}
}
