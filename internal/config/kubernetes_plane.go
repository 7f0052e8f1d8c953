package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"drover/internal/escape"
)

// controlPlaneServices get a new version of Kubernetes before the nodes' programs do.
func controlPlaneServices() []string {
	return []string{ServiceAPIServer, ServiceControllerManager, ServiceScheduler}
}

// apiReady is the keys of a check of an API server.
const apiReady = "https: /readyz, host: kubernetes, ca: pki/ca.crt, cert: pki/check.crt, key: pki/check.key"

// apiBalancer shares its port with the API server. It has no idle timeout, as a watch may be silent for hours.
func apiBalancer(address string) string {
	return fmt.Sprintf(`
listen: [%s, %q]
backends: [{service: %s}]
balance: least-connections
check: {%s, interval: 500ms, timeout: 750ms}
`, yamlText(fmt.Sprintf("%s:%d", strings.TrimSpace(address), KubeAPIPort)), KubeLocalAPI, ServiceAPIServer, apiReady)
}

func (c *KubeCluster) controlPlane(tunings map[string]tuning) []component {
	// The API server's clients never hang up, and it sends them on by itself. A request may take a minute.
	apiServer := c.planeComponent(ServiceAPIServer, KubeAPIPort, c.apiServerFlags(), tunings)
	apiServer.settings += "store_credentials: " + storeCredentials(tunings[ServiceAPIServer]) + "\n"
	apiServer.settings += "drain_timeout: 1s\nstop_timeout: 70s\ncheck: {" + apiReady + "}\n"
	apiServer.files = kubeFiles("ca.crt", "apiserver.crt", "apiserver.key", "apiserver-kubelet-client.crt", "apiserver-kubelet-client.key",
		"front-proxy-ca.crt", "front-proxy-client.crt", "front-proxy-client.key", "sa.key", "sa.pub", "encryption.yaml")

	const healthy = "check: {https: /healthz, interval: 2s}\n"
	manager := c.planeComponent(ServiceControllerManager, 10257, c.controllerManagerFlags(), tunings)
	manager.settings += healthy
	manager.files = kubeFiles("controller-manager.conf", "ca.crt", "ca.key", "sa.key")
	manager.follows = []string{ServiceAPIServer}

	scheduler := c.planeComponent(ServiceScheduler, 10259, electedFlags("scheduler.conf"), tunings)
	scheduler.settings += healthy
	scheduler.files = kubeFiles("scheduler.conf", "ca.crt")
	scheduler.follows = []string{ServiceAPIServer}
	return []component{apiServer, manager, scheduler}
}

// storeCredentials is the value of the API server's key store_credentials.
func storeCredentials(t tuning) string {
	// kube-apiserver cleans its prefix in this way, and has one key outside it.
	objects := path.Join("/", cmp.Or(t.flags.Last("etcd-prefix"), "/registry"))
	objects = strings.TrimSuffix(objects, "/") + "/"
	return fmt.Sprintf("{folder: etcd, prefix: [%s, compact_rev_key]}", yamlText(objects))
}

func (c *KubeCluster) planeComponent(name string, port int, defaults Flags, tunings map[string]tuning) component {
	defaults["secure-port"] = []string{strconv.Itoa(port)}
	t := tunings[name]
	t.refuseIdleRemovals(defaults)
	flags, program := defaults.With(t.flags), c.Program("kube-"+name)
	return component{
		name: name, command: slices.Concat([]string{program}, flags.Args()), program: program,
		where: c.ControlPlane, port: cmp.Or(flags.Last("secure-port"), strconv.Itoa(port)), settings: "min_ready: 10s\n",
	}
}

// podRoutes lets the API servers reach pods, where one may be on a node that runs none.
func (c *KubeCluster) podRoutes() []component {
	if !c.Network || c.Kubelet != nil && c.Kubelet.Where.Matches(Labels(c.ControlPlane)) {
		return nil
	}
	settings, _ := json.Marshal(KubeNode{API: c.API, Pods: c.Pods, Services: c.Services}) // plain data
	return []component{{
		name: ServicePodRoutes, command: []string{"/proc/self/exe", KubeNodeCommand, ServicePodRoutes, "${NODE}", "${ADDRESS}"},
		where: c.ControlPlane, files: kubeFiles(KubeconfigFile), made: map[string]string{KubeNodeFile: string(settings)},
		settings: "user: root\nmin_ready: 10s\n",
	}}
}

// refuseIdleRemovals catches a switch that is written without its value.
func (t tuning) refuseIdleRemovals(defaults Flags) {
	if !t.flagsAt.is(mapNode) {
		return
	}
	for _, e := range t.flagsAt.entries("") {
		if name := strings.TrimLeft(e.key, "-"); e.is(nullNode) && defaults[name] == nil && flagName.MatchString(name) {
			e.errorf("has no value, which removes a flag, but drover does not set %s; to turn it on, write true", escape.Quote(name))
		}
	}
}

// single makes flags that have one value each.
func single(values map[string]string) Flags {
	flags := Flags{}
	for name, value := range values {
		flags[name] = []string{value}
	}
	return flags
}

func (c *KubeCluster) apiServerFlags() Flags {
	return single(map[string]string{
		"advertise-address":        "${ADDRESS}",
		"service-cluster-ip-range": c.Services.String(),
		// Pods get the floating address, which no dead server stays behind.
		"endpoint-reconciler-type": "none",

		"etcd-servers":               fmt.Sprintf("https://127.0.0.1:%d", c.gateway),
		"etcd-cafile":                "etcd/ca.crt",
		"etcd-certfile":              "etcd/client.crt",
		"etcd-keyfile":               "etcd/client.key",
		"encryption-provider-config": "encryption.yaml",

		"tls-cert-file":               "apiserver.crt",
		"tls-private-key-file":        "apiserver.key",
		"client-ca-file":              "ca.crt",
		"authorization-mode":          "Node,RBAC",
		"enable-admission-plugins":    "NodeRestriction",
		"enable-bootstrap-token-auth": "true",
		"allow-privileged":            "true",

		"kubelet-certificate-authority":   "ca.crt",
		"kubelet-client-certificate":      "apiserver-kubelet-client.crt",
		"kubelet-client-key":              "apiserver-kubelet-client.key",
		"kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",

		"service-account-issuer":           "https://kubernetes.default.svc." + KubeDomain,
		"service-account-key-file":         "sa.pub",
		"service-account-signing-key-file": "sa.key",

		"requestheader-client-ca-file":       "front-proxy-ca.crt",
		"requestheader-allowed-names":        "front-proxy-client",
		"requestheader-username-headers":     "X-Remote-User",
		"requestheader-group-headers":        "X-Remote-Group",
		"requestheader-extra-headers-prefix": "X-Remote-Extra-",
		"proxy-client-cert-file":             "front-proxy-client.crt",
		"proxy-client-key-file":              "front-proxy-client.key",
		"enable-aggregator-routing":          "true", // its node may have no kube-proxy

		"shutdown-delay-duration":                 "2s", // for the balancers to hear of it
		"shutdown-watch-termination-grace-period": "1s", // else watches hold it up for a minute
	})
}

func (c *KubeCluster) controllerManagerFlags() Flags {
	return electedFlags("controller-manager.conf").With(single(map[string]string{
		"controllers":                      "*,bootstrapsigner,tokencleaner",
		"use-service-account-credentials":  "true",
		"service-account-private-key-file": "sa.key",
		"root-ca-file":                     "ca.crt",
		"cluster-signing-cert-file":        "ca.crt",
		"cluster-signing-key-file":         "ca.key",
		"allocate-node-cidrs":              "true",
		"cluster-cidr":                     c.Pods.String(),
		"service-cluster-ip-range":         c.Services.String(),
		"flex-volume-plugin-dir":           "${DATA_DIR}",
	}))
}

// electedFlags are those of a program whose copies elect a leader through the API. The
// lease is long, so that a leader outlasts a busy machine, an election in the store and a
// restart of drover. drover frees the lease of one that is gone.
func electedFlags(kubeconfig string) Flags {
	return single(map[string]string{
		"kubeconfig":                 kubeconfig,
		"authentication-kubeconfig":  kubeconfig,
		"authorization-kubeconfig":   kubeconfig,
		"authentication-skip-lookup": "true", // else it exits while the API is starting
		"client-ca-file":             "ca.crt",

		"leader-elect-lease-duration": "20s",
		"leader-elect-renew-deadline": "15s",
		"leader-elect-retry-period":   "1s",
	})
}
