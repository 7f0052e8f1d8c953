// Package volumes provisions local volumes: each is a folder on the node that its
// first pod was placed on.
//
// The controller makes and deletes the PersistentVolumes. The node agent makes and
// deletes the folders, and lists them in an annotation of its Node, as it may write
// nothing else. Plan and Chores decide, and do no I/O.
package volumes

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"drover/internal/kube"
)

const (
	// Provisioner is drover's name in a StorageClass.
	Provisioner = "drover/local"
	// ClassName names the StorageClass that drover keeps.
	ClassName = "drover-local"
	// Folder holds the volumes on each node.
	Folder = "/var/lib/drover-kubernetes/volumes"

	// nodeAnnotation names the Node of a PersistentVolume.
	nodeAnnotation = "drover/node"
	// newAnnotation is on a PersistentVolume until its folder has been made. A folder that
	// is lost later, as with its disk, is not replaced by an empty one.
	newAnnotation = "drover/new"
	// foldersAnnotation lists the volumes that a Node has on its disk, with spaces between them.
	foldersAnnotation = "drover/volumes"
	// finalizer keeps a PersistentVolume until its folder is gone.
	finalizer = "drover/local-volume"

	defaultAnnotation, betaDefaultAnnotation = "storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"

	// maxPerNode keeps the list of folders well within the size that annotations may have.
	maxPerNode = 1000
)

var volumeName = regexp.MustCompile(`^pvc-[0-9a-f-]{36}$`)

// Class is drover's StorageClass. It is the default unless another is.
func Class(all []*storagev1.StorageClass) *storagev1.StorageClass {
	taken := slices.ContainsFunc(all, func(c *storagev1.StorageClass) bool {
		return c.Name != ClassName && (c.Annotations[defaultAnnotation] == "true" || c.Annotations[betaDefaultAnnotation] == "true")
	})
	return &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: ClassName, Annotations: map[string]string{defaultAnnotation: strconv.FormatBool(!taken)}},
		Provisioner: Provisioner, ReclaimPolicy: new(corev1.PersistentVolumeReclaimDelete), VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
}

// Rights let the node agents, which are the kubelets' users, watch the volumes.
func Rights() []kube.Object {
	name := metav1.ObjectMeta{Name: "drover:local-volumes"}
	return []kube.Object{
		&rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"persistentvolumes"}, Verbs: []string{"get", "list", "watch"}},
		}},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: name, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: name.Name},
			Subjects: []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: "system:nodes"}},
		},
	}
}

// isOurs reports whether a volume is as the controller makes them. No other's folder is touched.
func isOurs(volume *corev1.PersistentVolume) bool {
	return volume.Annotations[storagehelpers.AnnDynamicallyProvisioned] == Provisioner && volumeName.MatchString(volume.Name) &&
		volume.Spec.Local != nil && volume.Spec.Local.Path == path.Join(Folder, volume.Name)
}

// isDiscarded reports whether a volume's claim is gone, and its data is to go too. An
// administrator who has changed claimRef, to give it to another claim, has kept it.
func isDiscarded(volume *corev1.PersistentVolume) bool {
	return volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete &&
		volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID != ""
}

// foldersOf is what a node has said of its disk. node may be nil.
func foldersOf(node *corev1.Node) (names []string, known bool) {
	if node == nil {
		return nil, false
	}
	list, known := node.Annotations[foldersAnnotation]
	return strings.Fields(list), known
}

// Chores lists the folders that a node is to make and to delete.
func Chores(node string, volumes []*corev1.PersistentVolume) (create, discard []string) {
	for _, volume := range volumes {
		switch {
		case !isOurs(volume) || volume.Annotations[nodeAnnotation] != node:
		case isDiscarded(volume):
			discard = append(discard, volume.Name)
		case metav1.HasAnnotation(volume.ObjectMeta, newAnnotation):
			create = append(create, volume.Name)
		}
	}
	return create, discard
}
