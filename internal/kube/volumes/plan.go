package volumes

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"drover/internal/kube"
)

// The reasons of Events, as other provisioners have them.
const reasonProvisioning, reasonDeleting = "ProvisioningFailed", "VolumeFailedDelete"

// View is what the API says.
type View struct {
	Classes []*storagev1.StorageClass
	Claims  []*corev1.PersistentVolumeClaim
	Volumes []*corev1.PersistentVolume
	Nodes   []*corev1.Node
}

// Steps are the writes that are due. Its objects are new, or changed copies.
type Steps struct {
	Create, Update, Delete []*corev1.PersistentVolume
	Unplace                []*corev1.PersistentVolumeClaim // the scheduler is to choose another node
	Complaints             []kube.Complaint
}

type planner struct {
	Steps
	nodes map[string]*corev1.Node
	count map[string]int // of volumes, by node
}

// Plan decides what to do next.
func Plan(view View) Steps {
	p := &planner{nodes: map[string]*corev1.Node{}, count: map[string]int{}}
	for _, node := range view.Nodes {
		p.nodes[node.Name] = node
	}
	exists := map[string]bool{}
	for _, volume := range view.Volumes {
		exists[volume.Name] = true
		if isOurs(volume) {
			p.count[volume.Annotations[nodeAnnotation]]++
			p.tend(volume)
		}
	}
	for _, claim := range view.Claims {
		at := slices.IndexFunc(view.Classes, func(c *storagev1.StorageClass) bool {
			return c.Provisioner == Provisioner && c.Name == storagehelpers.GetPersistentVolumeClaimClass(claim)
		})
		if at >= 0 && claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil && !exists[nameFor(claim)] {
			p.provision(claim, view.Classes[at])
		}
	}
	return p.Steps
}

func nameFor(claim *corev1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

func (p *planner) provision(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) {
	complain := func(format string, args ...any) {
		p.Complaints = append(p.Complaints, kube.Complaint{About: referenceTo(claim), Reason: reasonProvisioning, Message: fmt.Sprintf(format, args...)})
	}
	unplace := func() {
		next := claim.DeepCopy()
		delete(next.Annotations, storagehelpers.AnnSelectedNode)
		p.Unplace = append(p.Unplace, next)
	}
	name := claim.Annotations[storagehelpers.AnnSelectedNode]
	node := p.nodes[name]
	_, hasAgent := foldersOf(node)
	switch why := refusal(claim, class); {
	case why != "":
		complain("the class %s gives a folder on one node, so %s", class.Name, why)
	case name == "": // it waits for its first pod
	case node == nil:
		unplace()
	case !hasAgent:
		complain("the node %s makes no local volumes: drover does not run its kubelet, or `drover status` says what is wrong there", name)
	case p.count[name] >= maxPerNode:
		complain("the node %s has %d local volumes, which is the limit", name, maxPerNode)
	default:
		p.count[name]++
		p.Create = append(p.Create, volumeFor(claim, class, node))
	}
}

// refusal says why a local volume cannot be what is asked for, or "".
func refusal(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) string {
	spec := claim.Spec
	for _, mode := range spec.AccessModes {
		if mode != corev1.ReadWriteOnce && mode != corev1.ReadWriteOncePod {
			return fmt.Sprintf("it cannot be %s; ask for ReadWriteOnce, which the pods of one node can share, or for ReadWriteOncePod", mode)
		}
	}
	switch {
	case spec.VolumeMode != nil && *spec.VolumeMode == corev1.PersistentVolumeBlock:
		return "it cannot have the volumeMode Block"
	case spec.DataSource != nil || spec.DataSourceRef != nil:
		return "it cannot be filled from a dataSource"
	case spec.Selector != nil:
		return "it cannot meet a selector"
	case spec.VolumeAttributesClassName != nil && *spec.VolumeAttributesClassName != "":
		return "it cannot have a volumeAttributesClassName"
	case len(class.Parameters) > 0:
		return "the class can have no parameters"
	case !waits(class):
		return "the class needs the volumeBindingMode WaitForFirstConsumer"
	}
	return ""
}

func waits(class *storagev1.StorageClass) bool {
	return class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
}

func referenceTo(claim *corev1.PersistentVolumeClaim) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
}

func volumeFor(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, node *corev1.Node) *corev1.PersistentVolume {
	here := corev1.NodeSelectorRequirement{
		Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{cmp.Or(node.Labels[corev1.LabelHostname], node.Name)},
	}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: nameFor(claim), Finalizers: []string{finalizer}, Annotations: map[string]string{
			storagehelpers.AnnDynamicallyProvisioned: Provisioner, nodeAnnotation: node.Name, newAnnotation: "true",
		}},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef: new(referenceTo(claim)), AccessModes: claim.Spec.AccessModes, StorageClassName: class.Name, MountOptions: class.MountOptions,
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: claim.Spec.Resources.Requests[corev1.ResourceStorage]},
			PersistentVolumeReclaimPolicy: *cmp.Or(class.ReclaimPolicy, new(corev1.PersistentVolumeReclaimDelete)),
			PersistentVolumeSource:        corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: path.Join(Folder, nameFor(claim))}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{here}}},
			}},
		},
	}
}

// tend takes a volume to the next step of its life.
func (p *planner) tend(volume *corev1.PersistentVolume) {
	name := volume.Annotations[nodeAnnotation]
	folders, known := foldersOf(p.nodes[name])
	onDisk, deleted := slices.Contains(folders, volume.Name), volume.DeletionTimestamp != nil
	// A volume that is deleted before its claim is still bound, and may yet be discarded.
	mayBeDiscarded := volume.Status.Phase == corev1.VolumeBound || isDiscarded(volume) && (onDisk || !known && p.nodes[name] != nil)
	next := volume.DeepCopy()
	switch {
	case deleted && !mayBeDiscarded && slices.Contains(volume.Finalizers, finalizer):
		next.Finalizers = slices.DeleteFunc(next.Finalizers, func(f string) bool { return f == finalizer })
		p.Update = append(p.Update, next)
	case onDisk && metav1.HasAnnotation(volume.ObjectMeta, newAnnotation):
		delete(next.Annotations, newAnnotation)
		p.Update = append(p.Update, next)
	case deleted || !isDiscarded(volume):
	case known && !onDisk:
		p.Delete = append(p.Delete, volume)
	case p.nodes[name] == nil:
		p.Complaints = append(p.Complaints, kube.Complaint{
			About: corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolume", Name: volume.Name, UID: volume.UID}, Reason: reasonDeleting,
			Message: fmt.Sprintf("its folder is on %s, which is not a node; if that machine will not come back, delete this PersistentVolume", name),
		})
	}
}
