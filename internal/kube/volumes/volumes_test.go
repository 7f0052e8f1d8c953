package volumes

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/kube"
	"drover/internal/lab/kubelab"
	"drover/internal/lab/labtest"
)

const claimsPath, volumesPath = "/api/v1/namespaces/default/persistentvolumeclaims/", "/api/v1/persistentvolumes/"

type rig struct {
	*kubelab.Cluster
	t   *testing.T
	dir string
}

func (r rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r rig) kubectl(args ...string) string {
	r.t.Helper()
	out, err := r.Kubectl(r.t.Context(), args...)
	r.must(err)
	return out
}

// claim makes one that the scheduler has placed on a node.
func (r rig) claim(name, node, spec string) {
	r.t.Helper()
	r.must(r.Apply(r.t.Context(), fmt.Sprintf(`---
{apiVersion: v1, kind: PersistentVolumeClaim,
  metadata: {name: %s, annotations: {volume.kubernetes.io/selected-node: %q}}, spec: {resources: {requests: {storage: 1Gi}}, %s}}`, name, node, spec)))
}

// bound makes a claim, and returns its volume's name once there is a file in that.
func (r rig) bound(name string) string {
	r.t.Helper()
	r.claim(name, "w1", "accessModes: [ReadWriteOnce]")
	var claim corev1.PersistentVolumeClaim
	labtest.Eventually(r.t, name+" is bound, and has its folder", func() bool {
		var volume corev1.PersistentVolume
		return r.Get(r.t.Context(), claimsPath+name, &claim) == nil && claim.Status.Phase == corev1.ClaimBound &&
			r.Get(r.t.Context(), volumesPath+claim.Spec.VolumeName, &volume) == nil && volume.Annotations[newAnnotation] == ""
	})
	r.must(os.WriteFile(filepath.Join(r.dir, claim.Spec.VolumeName, "data"), nil, 0o600))
	return claim.Spec.VolumeName
}

func (r rig) remove(path string) {
	r.t.Helper()
	r.must(r.Do(r.t.Context(), http.MethodDelete, path, nil, nil))
}

func (r rig) awaitGone(volume string) {
	r.t.Helper()
	labtest.Eventually(r.t, volume+" is gone", func() bool { return apierrors.IsNotFound(r.Get(r.t.Context(), volumesPath+volume, nil)) })
}

func (r rig) onDisk(name ...string) bool {
	_, err := os.Lstat(filepath.Join(r.dir, filepath.Join(name...)))
	return err == nil
}

func (r rig) awaitEvent(about, text string) {
	r.t.Helper()
	labtest.Eventually(r.t, "an Event with "+text, func() bool {
		var events corev1.EventList
		r.must(r.Get(r.t.Context(), "/api/v1/events?fieldSelector=involvedObject.name="+about, &events))
		return strings.Contains(fmt.Sprint(events.Items), text)
	})
}

func TestTheLifeOfVolumes(t *testing.T) {
	ctx := t.Context()
	r := rig{kubelab.ForTest(t, labtest.New(t).AddHost("plane"), kubelab.Options{Controllers: true}), t, filepath.Join(t.TempDir(), "volumes")}
	client, err := kube.New(r.Config())
	r.must(err)
	r.must(client.Apply(ctx, Class(nil)))
	r.must(r.AddNode(ctx, kubelab.Node("w1", nil, r.Host.IP())))
	r.must(r.AddNode(ctx, kubelab.Node("bare", nil, r.Host.IP())))
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	report := func(err error) {
		if err != nil {
			t.Log(err)
		}
	}
	running.Go(func() { Provision(ctx, client, "n1", report) })
	running.Go(func() { Folders{Client: client, Node: "w1", Dir: r.dir, Report: report}.Run(ctx) })

	plain, retained, early, lost := r.bound("plain"), r.bound("retained"), r.bound("early"), r.bound("lost")
	for path, want := range map[string]os.FileMode{r.dir: 0o700, filepath.Join(r.dir, plain): 0o777} {
		info, err := os.Stat(path)
		if err != nil || info.Mode().Perm() != want {
			t.Errorf("%s is %v (%v), want %v", path, info, err, want)
		}
	}
	r.must(os.RemoveAll(filepath.Join(r.dir, lost)))
	r.must(os.Symlink(filepath.Join(r.dir, retained), filepath.Join(r.dir, plain, "link")))
	r.kubectl("patch", "pv", retained, "-p", `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
	r.remove(volumesPath + early)
	r.remove(claimsPath + "retained")
	r.remove(volumesPath + retained)
	r.awaitGone(retained)
	r.remove(claimsPath + "plain")
	r.awaitGone(plain)
	if r.onDisk(plain) || !r.onDisk(retained, "data") || !r.onDisk(early, "data") || r.onDisk(lost) {
		t.Errorf("on disk: deleted %v, retained %v, deleted before its claim %v, lost %v", r.onDisk(plain), r.onDisk(retained, "data"), r.onDisk(early, "data"), r.onDisk(lost))
	}
	r.remove(claimsPath + "early")
	r.awaitGone(early)
	if r.onDisk(early) {
		t.Error("a volume that was deleted before its claim leaves its folder")
	}

	r.claim("many", "", "accessModes: [ReadWriteMany]")
	r.claim("block", "w1", "accessModes: [ReadWriteOnce], volumeMode: Block")
	r.claim("agentless", "bare", "accessModes: [ReadWriteOnce]")
	r.awaitEvent("many", "it cannot be ReadWriteMany")
	r.awaitEvent("block", "volumeMode Block")
	r.awaitEvent("agentless", "the node bare makes no local volumes")

	r.remove("/api/v1/nodes/w1")
	r.remove(claimsPath + "lost")
	r.awaitEvent(lost, "delete this PersistentVolume")
	r.remove(volumesPath + lost)
	r.awaitGone(lost)
}

func TestOnlyOwnReleasedFoldersAreDiscarded(t *testing.T) {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{UID: "6f1c2a34-0000-4000-8000-0123456789ab"}}
	for what, change := range map[string]func(*corev1.PersistentVolume){
		"":              func(*corev1.PersistentVolume) {},
		"bound":         func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeBound },
		"handed on":     func(v *corev1.PersistentVolume) { v.Spec.ClaimRef.UID = "" },
		"elsewhere":     func(v *corev1.PersistentVolume) { v.Annotations[nodeAnnotation] = "w2" },
		"another path":  func(v *corev1.PersistentVolume) { v.Spec.Local.Path = "/etc" },
		"another name":  func(v *corev1.PersistentVolume) { v.Name = "copy" },
		"a way outside": func(v *corev1.PersistentVolume) { v.Name, v.Spec.Local.Path = "..", filepath.Dir(Folder) },
	} {
		volume := volumeFor(claim, Class(nil), kubelab.Node("w1", nil))
		volume.Status.Phase = corev1.VolumeReleased
		change(volume)
		if _, discard := Chores("w1", []*corev1.PersistentVolume{volume}); (len(discard) == 1) != (what == "") {
			t.Errorf("%q: discards %v", what, discard)
		}
	}
}

func TestTheClassStepsBack(t *testing.T) {
	theirs := Class(nil)
	theirs.Name = "ceph"
	if Class([]*storagev1.StorageClass{Class(nil)}).Annotations[defaultAnnotation] != "true" ||
		Class([]*storagev1.StorageClass{Class(nil), theirs}).Annotations[defaultAnnotation] != "false" {
		t.Error("the class must be the default just while no other is")
	}
}
