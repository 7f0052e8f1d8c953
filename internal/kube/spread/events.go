package spread

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Reason is the kind of a problem, and the reason of its Kubernetes event.
type Reason string

// The reasons.
const (
	Invalid   Reason = "SpreadInvalid"   // an annotation is wrong
	Uneven    Reason = "SpreadUneven"    // a better node exists, and cannot be used
	Contested Reason = "SpreadContested" // another program writes deletion costs

	evicted Reason = "SpreadEvicted"
)

// retell keeps a lasting problem in sight: by default, events expire after an hour.
const retell = 50 * time.Minute

// Problem is why a workload is, or may become, uneven.
type Problem struct {
	Workload corev1.ObjectReference
	Reason   Reason
	Message  string
}

func (p Problem) String() string { return describe(p.Workload) + ": " + p.Message }

func describe(ref corev1.ObjectReference) string {
	return ref.Kind + " " + ref.Namespace + "/" + ref.Name
}

type topic struct {
	workload types.UID
	reason   Reason
	message  string
}

// tell logs the problems that are news, and records them as events.
func (t *term) tell(ctx context.Context, problems []Problem) {
	maps.DeleteFunc(t.told, func(_ topic, at time.Time) bool { return time.Since(at) > retell })
	for _, p := range problems {
		if about := (topic{p.Workload.UID, p.Reason, p.Message}); t.told[about].IsZero() {
			t.told[about] = time.Now()
			t.options.Log.Warn(p.Message, "workload", describe(p.Workload))
			t.record(ctx, p.Workload, corev1.EventTypeWarning, p.Reason, p.Message)
		}
	}
}

// record makes an event for `kubectl describe`. The log has the same, so it is
// not tried again.
func (t *term) record(ctx context.Context, about corev1.ObjectReference, eventType string, reason Reason, message string) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := t.client.Record(ctx, about, eventType, string(reason), message); err != nil {
		t.options.Log.Debug("could not record an event", "error", err)
	}
}
