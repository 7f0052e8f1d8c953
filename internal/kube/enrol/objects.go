// Package enrol lets machines into a cluster that drover runs. It decides on kubelets' serving
// certificates and on workers that join, and publishes what workers need to know.
//
// Only controller.go and token.go do I/O or read the clock.
package enrol

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/config"
	"drover/internal/kube"
)

const (
	// SettingsName is that of the Secret in kube-system that workers follow. Their files may hold a registry's credentials.
	SettingsName = "drover-workers"
	// settingsKey has the WorkerSettings.
	settingsKey = "settings.json"
	// SettingsFormat is the newest format of WorkerSettings.
	SettingsFormat = 1
	// AuthorityMap is the ConfigMap in which Kubernetes keeps its authority. That in kube-public is open to all.
	AuthorityMap = "kube-root-ca.crt"

	// joinGroup is the group of drover's tokens.
	joinGroup = "system:bootstrappers:drover"
)

// WorkerSettings are what a worker runs.
type WorkerSettings struct {
	Format int `json:"format"`
	// Services has the files of the kubelet and, unless it is off, of kube-proxy.
	Services map[string]map[string][]byte `json:"services"`
}

// Setup is this package's part of the config.
type Setup struct {
	Workers        WorkerSettings `json:"workers"`
	APICertificate []byte         `json:"api_certificate"` // PEM
}

// SetupOf is zero unless drover runs the cluster.
func SetupOf(cfg *config.Config) Setup {
	if cfg.KubeCluster() == nil {
		return Setup{}
	}
	server, _ := cfg.Service(config.ServiceAPIServer)
	return Setup{WorkerSettings{SettingsFormat, cfg.KubeWorkerFiles()}, server.Files["apiserver.crt"]}
}

// Settings is the object from which workers learn their settings.
func (s Setup) Settings() kube.Object {
	text, _ := json.Marshal(s.Workers) // plain data
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: SettingsName}, Data: map[string][]byte{settingsKey: text},
	}
}

// Rights are the roles and bindings of nodes, and of machines that want to become one.
func Rights() []kube.Object {
	objects := []kube.Object{
		// This also shows the pod network the other Nodes.
		bind("drover:kube-proxy", "system:node-proxier", kube.NodeGroup),
		// With this, the controller manager renews a kubelet's client certificate.
		bind("drover:renew", "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient", kube.NodeGroup),
		bind("drover:join", "system:node-bootstrapper", joinGroup),
	}
	objects = append(objects, show(metav1.NamespaceSystem, "secrets", SettingsName, kube.NodeGroup, "get", "list", "watch")...)
	return append(objects, show(metav1.NamespacePublic, "configmaps", AuthorityMap, "system:unauthenticated", "get")...)
}

func group(name string) []rbacv1.Subject {
	return []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: name}}
}

func bind(name, role, to string) kube.Object {
	return &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Subjects: group(to), RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
	}
}

// show lets a group read one object.
func show(namespace, resource, name, to string, verbs ...string) []kube.Object {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: "drover:" + name}
	rule := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, ResourceNames: []string{name}, Verbs: verbs}
	return []kube.Object{
		&rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{rule}},
		&rbacv1.RoleBinding{ObjectMeta: meta, Subjects: group(to), RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name}},
	}
}
