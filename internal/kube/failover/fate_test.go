package failover

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/kube"
	"drover/internal/lab/kubelab"
)

func ownedBy(kind string, edits ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "p"}}
	if kind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "lab.example/v1", Kind: kind, Name: "o", UID: "1", Controller: new(true)}}
	}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func optIn(pod *corev1.Pod) { metav1.SetMetaDataLabel(&pod.ObjectMeta, kube.FailoverLabel, "true") }

func leased(status corev1.ConditionStatus) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: kube.PodLeased, Status: status})
	}
}

func tolerating(t corev1.Toleration) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		t.Operator = corev1.TolerationOpExists
		pod.Spec.Tolerations, pod.Status.Phase = append(pod.Spec.Tolerations, t), corev1.PodPending
	}
}

// claimOf makes a bound claim, whose volume only those nodes can reach, if any are named.
func claimOf(mode corev1.PersistentVolumeAccessMode, nodes ...string) []claim {
	c := claim{&corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk"}}}
	c.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{mode}
	if len(nodes) > 0 {
		c.volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: nodes}},
		}}}}
	}
	return []claim{c}
}

func TestFates(t *testing.T) {
	armed := leased(corev1.ConditionTrue)
	terminating := func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) }
	unreachable := func(seconds *int64) func(*corev1.Pod) {
		return tolerating(corev1.Toleration{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: seconds})
	}
	for name, c := range map[string]struct {
		pod    *corev1.Pod
		claims []claim
		want   fate // with a part of the reason
	}{
		"a Deployment's":          {ownedBy("ReplicaSet", unreachable(new(int64(300)))), nil, fate{action: replace}},
		"with a shared volume":    {ownedBy("ReplicaSet"), claimOf(corev1.ReadWriteMany), fate{action: replace}},
		"with a read-only volume": {ownedBy("ReplicaSet"), claimOf(corev1.ReadOnlyMany), fate{action: replace}},
		"with one writer":         {ownedBy("ReplicaSet"), claimOf(corev1.ReadWriteOncePod), fate{leave, "lacks the label"}},
		"already replaced":        {ownedBy("ReplicaSet", terminating), nil, fate{}},
		"a StatefulSet's":         {ownedBy("StatefulSet"), nil, fate{leave, "kubectl delete pod --force -n default p"}},
		"not armed":               {ownedBy("StatefulSet", optIn, leased(corev1.ConditionUnknown)), nil, fate{leave, "not yet"}},
		"armed":                   {ownedBy("StatefulSet", optIn, armed), claimOf(corev1.ReadWriteOnce, "n1", "n2"), fate{action: force}},
		"armed and terminating":   {ownedBy("StatefulSet", optIn, armed, terminating), nil, fate{action: force}},
		"a Deployment's, armed":   {ownedBy("ReplicaSet", optIn, armed), nil, fate{action: force}},
		"with a local volume":     {ownedBy("StatefulSet", optIn, armed), claimOf(corev1.ReadWriteOnce, "n1"), fate{leave, "its volume disk"}},
		"a DaemonSet's":           {ownedBy("DaemonSet"), nil, fate{}},
		"static":                  {ownedBy("Node"), nil, fate{}},
		"bare":                    {ownedBy("", optIn, armed), nil, fate{leave, "no controller"}},
		"staying for ever":        {ownedBy("ReplicaSet", unreachable(nil)), nil, fate{leave, "tolerates a node"}},
		"staying for an hour":     {ownedBy("ReplicaSet", unreachable(new(int64(3600)))), nil, fate{leave, "tolerates a node"}},
		"placed despite the taint": {
			ownedBy("ReplicaSet", tolerating(corev1.Toleration{Effect: corev1.TaintEffectNoSchedule})), nil, fate{leave, kube.DownTaint},
		},
	} {
		got := fateOf(c.pod, c.claims, []*corev1.Node{kubelab.Node("n2", nil)})
		if got.action != c.want.action || !strings.Contains(got.why, c.want.why) {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}
