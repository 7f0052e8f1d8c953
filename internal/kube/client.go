package kube

import (
	"errors"
	"net"
	"net/http"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"drover/internal/version"
)

// AllNamespaces is the namespace for listing and watching across the cluster.
const AllNamespaces = metav1.NamespaceAll

// Client reaches one cluster. All its resources share one connection pool.
type Client struct {
	http                                *http.Client
	dialer                              *connrotation.Dialer
	parameters                          runtime.ParameterCodec
	core, apps, discovery, coordination rest.Interface
	networking, storage, certificates   rest.Interface
	scheme                              *runtime.Scheme
}

// New prepares a client, and sends nothing yet.
func New(from *rest.Config) (*Client, error) {
	cfg := rest.CopyConfig(from)
	cfg.UserAgent = "drover/" + version.String()
	cfg.QPS, cfg.Burst = 50, 100
	cfg.WarningHandlerWithContext = rest.NoWarnings{}
	if cfg.Dial == nil {
		// A watch is silent for minutes. Probes find out within seconds that
		// the machine at the other end is gone.
		probes := net.KeepAliveConfig{Enable: true, Idle: 3 * time.Second, Interval: 2 * time.Second, Count: 4}
		cfg.Dial = (&net.Dialer{Timeout: 10 * time.Second, KeepAliveConfig: probes}).DialContext
	}
	dialer := connrotation.NewDialer(cfg.Dial)
	cfg.Dial = dialer.DialContext
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(
		corev1.AddToScheme, appsv1.AddToScheme, policyv1.AddToScheme, discoveryv1.AddToScheme, coordinationv1.AddToScheme,
		certificatesv1.AddToScheme, networkingv1.AddToScheme, rbacv1.AddToScheme, storagev1.AddToScheme)
	if err := groups.AddToScheme(scheme); err != nil {
		return nil, err
	}
	cfg.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	pool, err := rest.HTTPClientFor(cfg)
	if err != nil {
		return nil, err
	}
	var errs []error
	group := func(path string, gv schema.GroupVersion) rest.Interface {
		cfg := rest.CopyConfig(cfg)
		cfg.APIPath, cfg.GroupVersion = path, &gv
		client, err := rest.RESTClientForConfigAndClient(cfg, pool)
		errs = append(errs, err)
		return client
	}
	c := &Client{
		http: pool, dialer: dialer, scheme: scheme, parameters: runtime.NewParameterCodec(scheme),
		core:         group("/api", corev1.SchemeGroupVersion),
		apps:         group("/apis", appsv1.SchemeGroupVersion),
		discovery:    group("/apis", discoveryv1.SchemeGroupVersion),
		coordination: group("/apis", coordinationv1.SchemeGroupVersion),
		certificates: group("/apis", certificatesv1.SchemeGroupVersion),
		networking:   group("/apis", networkingv1.SchemeGroupVersion),
		storage:      group("/apis", storagev1.SchemeGroupVersion),
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return c, nil
}

// Close ends the connections that are not in use.
func (c *Client) Close() { utilnet.CloseIdleConnectionsFor(c.http.Transport) }

// Reconnect ends all connections, as their server may have died. Requests that are under way fail.
func (c *Client) Reconnect() { c.dialer.CloseAll() }

// Object is a pointer to an API type, such as *corev1.Pod.
type Object interface {
	runtime.Object
	metav1.Object
}

// Resource has the methods of client-go's typed clients: Get, List, Watch,
// Create, Update, UpdateStatus, Patch and Delete.
type Resource[T Object, L runtime.Object] = gentype.ClientWithList[T, L]

func resource[T, L any, PT interface {
	*T
	Object
}, PL interface {
	*L
	runtime.Object
}](c *Client, group rest.Interface, name, namespace string) *Resource[PT, PL] {
	return gentype.NewClientWithList(name, group, c.parameters, namespace,
		func() PT { return new(T) }, func() PL { return new(L) }, gentype.PrefersProtobuf[PT]())
}
