package drain

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/kube"
	"drover/internal/phrase"
)

// termsAnnotation has, as JSON, the terms of a Node's drain.
const termsAnnotation = "drover/drain-terms"

// overdueAfter is how long past its grace period a forced drain waits for a pod.
const overdueAfter = 5 * time.Second

// Consent is what the operator has allowed.
type Consent struct {
	Force     bool `json:"force,omitempty"` // to pass budgets, and to lose any pod
	EmptyDirs bool `json:"empty_dirs,omitempty"`
}

type terms struct {
	Consent
	// Cordoned says that the cordon is the drain's, and not an operator's.
	Cordoned bool `json:"cordoned,omitempty"`
	// Newest is when the newest pod that must leave was made. A later one has come in
	// spite of the cordon, and so would its successor.
	Newest time.Time `json:"newest,omitzero"`
}

// termsOf takes terms that cannot be read for the strictest.
func termsOf(node *corev1.Node) terms {
	var t terms
	if json.Unmarshal([]byte(node.Annotations[termsAnnotation]), &t) != nil {
		return terms{}
	}
	return t
}

// leaves reports whether a pod is one that a drain waits for. Those of the node itself stay.
func (t terms) leaves(pod *corev1.Pod, now time.Time) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case mirror, owner != nil && owner.Kind == "DaemonSet":
		return false
	case t.Force && pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) > overdueAfter:
		return false
	}
	return t.Newest.IsZero() || !pod.CreationTimestamp.After(t.Newest)
}

// objection says what the eviction of some pods would lose without consent, or "".
func (c Consent) objection(pods []*corev1.Pod) string {
	var bare, scratch, said []string
	for _, pod := range pods {
		switch {
		case c.Force, pod.DeletionTimestamp != nil:
		case metav1.GetControllerOfNoCopy(pod) == nil:
			bare = append(bare, nameOf(pod))
		case !c.EmptyDirs && kube.LosesData(pod):
			scratch = append(scratch, nameOf(pod))
		}
	}
	if len(bare) > 0 {
		said = append(said, fmt.Sprintf("no controller would make %s again elsewhere (--force deletes such pods)", some(bare)))
	}
	if len(scratch) > 0 {
		said = append(said, fmt.Sprintf("%s would lose the data in an emptyDir (--delete-emptydir-data accepts that)", some(scratch)))
	}
	return strings.Join(said, "; ")
}

func newest(pods []*corev1.Pod) time.Time {
	byAge := func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }
	return slices.MaxFunc(pods, byAge).CreationTimestamp.UTC()
}

func nameOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

func some(names []string) string { return strings.Join(phrase.AtMost(5, names), ", ") }
