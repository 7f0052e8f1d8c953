package addons

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"drover/internal/config"
	"drover/internal/kube"
	"drover/internal/kube/spread"
)

// The names, labels and selector are kubeadm's, so its add-on is taken over in place,
// and charts and network policies find what they expect.
const (
	dnsImage    = "registry.k8s.io/coredns/coredns:v1.12.1"
	dnsName     = "coredns"
	dnsService  = "kube-dns"
	dnsRole     = "system:coredns"
	customName  = "coredns-custom"
	formerName  = "coredns-before-drover"
	corefileKey = "Corefile"
	// corefileSum marks the ConfigMap as written by drover, and rolls the pods when it changes.
	corefileSum = "drover/corefile"

	minReplicas = 2
)

func dnsLabels() map[string]string { return map[string]string{"k8s-app": dnsService} }

func dnsMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name, Labels: dnsLabels()}
}

// DNS adds the objects of cluster DNS.
func (w *Wanted) DNS(cluster *config.KubeCluster, stubs []Stub, view View) {
	on, image := cluster.ClusterDNS != nil, dnsImage
	if on {
		image = cmp.Or(cluster.ClusterDNS.Image, image)
		w.Add(true, formerCorefiles(view)...)
	}
	text := corefile(cluster, stubs)
	sum := map[string]string{corefileSum: checksum(text, view)}
	configMap := &corev1.ConfigMap{ObjectMeta: dnsMeta(dnsName), Data: map[string]string{corefileKey: text}}
	configMap.Annotations = sum
	w.Add(on, dnsAccount()...)
	w.Add(on, configMap, dnsDeployment(image, sum, view), dnsFront(cluster), dnsBudget(view))
}

// checksum covers the user's lines too. The pods do not reload, so lines that CoreDNS
// refuses stop a rollout at its first pod, and leave the others serving.
func checksum(corefile string, view View) string {
	var custom map[string]string
	for _, found := range view.ConfigMaps {
		if found.Name == customName {
			custom = found.Data
		}
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q", corefile, custom)))
}

// formerCorefiles saves one that somebody else wrote, as it may have lines of theirs.
func formerCorefiles(view View) (copies []kube.Object) {
	for _, found := range view.ConfigMaps {
		if found.Name == dnsName && found.Annotations[corefileSum] == "" {
			copies = append(copies, &corev1.ConfigMap{ObjectMeta: dnsMeta(formerName), Data: found.Data})
		}
	}
	return copies
}

func dnsAccount() []kube.Object {
	watch := []string{"list", "watch"}
	return []kube.Object{
		&corev1.ServiceAccount{ObjectMeta: dnsMeta(dnsName)},
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: dnsRole}, Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"endpoints", "services", "pods", "namespaces"}, Verbs: watch},
			{APIGroups: []string{"discovery.k8s.io"}, Resources: []string{"endpointslices"}, Verbs: watch},
		}},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: dnsRole},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: dnsRole},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: dnsName}},
		},
	}
}

func dnsFront(cluster *config.KubeCluster) *corev1.Service {
	service := &corev1.Service{ObjectMeta: dnsMeta(dnsService), Spec: corev1.ServiceSpec{ClusterIP: cluster.DNSAddr().String(), Selector: dnsLabels()}}
	for _, p := range dnsPorts() {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{
			Name: p.Name, Protocol: p.Protocol, Port: p.ContainerPort, TargetPort: intstr.FromInt32(p.ContainerPort),
		})
	}
	return service
}

func dnsPorts() []corev1.ContainerPort {
	return []corev1.ContainerPort{
		{Name: "dns", Protocol: corev1.ProtocolUDP, ContainerPort: 53},
		{Name: "dns-tcp", Protocol: corev1.ProtocolTCP, ContainerPort: 53},
		{Name: "metrics", Protocol: corev1.ProtocolTCP, ContainerPort: 9153},
	}
}

func dnsTolerations() []corev1.Toleration {
	return []corev1.Toleration{
		{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists},
		{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule},
	}
}

// dnsBudget lets one pod go at a time. With no node left for a replacement, it would
// only keep the last drain from ever ending, so then all may go.
func dnsBudget(view View) *policyv1.PodDisruptionBudget {
	unavailable := intstr.FromString("100%")
	if slices.ContainsFunc(view.Nodes, takesDNS) {
		unavailable = intstr.FromInt32(1)
	}
	return &policyv1.PodDisruptionBudget{ObjectMeta: dnsMeta(dnsName), Spec: policyv1.PodDisruptionBudgetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: dnsLabels()}, MaxUnavailable: &unavailable, UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
	}}
}

// takesDNS goes by taints, which a node that is not ready has too.
func takesDNS(node *corev1.Node) bool {
	return !node.Spec.Unschedulable && !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule &&
			!slices.ContainsFunc(dnsTolerations(), func(t corev1.Toleration) bool { return t.Key == taint.Key })
	})
}

func dnsDeployment(image string, annotations map[string]string, view View) *appsv1.Deployment {
	replicas := int32(minReplicas)
	for _, found := range view.Deployments {
		replicas = max(replicas, *found.Spec.Replicas) // `kubectl scale` may raise it
	}
	selector := &metav1.LabelSelector{MatchLabels: dnsLabels()}
	volume := func(name, configMap string, optional bool) corev1.Volume {
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{
			LocalObjectReference: corev1.LocalObjectReference{Name: configMap}, Optional: &optional,
		}}}
	}
	deployment := &appsv1.Deployment{ObjectMeta: dnsMeta(dnsName), Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: selector, MinReadySeconds: 2,
		Strategy: appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{
			MaxUnavailable: new(intstr.FromInt32(0)), MaxSurge: new(intstr.FromInt32(1)),
		}},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: dnsLabels(), Annotations: annotations}, Spec: corev1.PodSpec{
			PriorityClassName: "system-cluster-critical", ServiceAccountName: dnsName, DNSPolicy: corev1.DNSDefault,
			Tolerations: dnsTolerations(), NodeSelector: map[string]string{corev1.LabelOSStable: "linux"},
			TopologySpreadConstraints: []corev1.TopologySpreadConstraint{{
				TopologyKey: corev1.LabelHostname, MaxSkew: 1, WhenUnsatisfiable: corev1.ScheduleAnyway,
				LabelSelector: selector, MatchLabelKeys: []string{appsv1.DefaultDeploymentUniqueLabelKey},
			}},
			Containers: []corev1.Container{dnsContainer(image)},
			Volumes:    []corev1.Volume{volume("config-volume", dnsName, false), volume("custom", customName, true)},
		}},
	}}
	deployment.Annotations = map[string]string{spread.Annotation: corev1.LabelHostname}
	return deployment
}

func dnsContainer(image string) corev1.Container {
	get := func(path string, port int32) corev1.ProbeHandler {
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(port)}}
	}
	return corev1.Container{
		Name: dnsName, Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Args: []string{"-conf", "/etc/coredns/" + corefileKey}, Ports: dnsPorts(),
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("70Mi")},
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("170Mi")},
		},
		VolumeMounts: []corev1.VolumeMount{
			{Name: "config-volume", MountPath: "/etc/coredns", ReadOnly: true}, {Name: "custom", MountPath: customFolder, ReadOnly: true},
		},
		LivenessProbe:  &corev1.Probe{ProbeHandler: get("/health", 8080), InitialDelaySeconds: 60, TimeoutSeconds: 5, FailureThreshold: 5},
		ReadinessProbe: &corev1.Probe{ProbeHandler: get("/ready", 8181), PeriodSeconds: 2, TimeoutSeconds: 2, FailureThreshold: 5},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_BIND_SERVICE"}, Drop: []corev1.Capability{"ALL"}},
		},
	}
}
