package cli

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/escape"
	"drover/internal/phrase"
)

// unheardFor is how long a node may show no sign of its drain, as one does that is slow to answer.
const unheardFor = 10 * time.Second

// awaitPods waits until a Kubernetes node is empty. The timeout starts afresh with each pod that leaves.
func awaitPods(cmd *cobra.Command, result api.DrainResult, timeout time.Duration) error {
	var unheard, stuck spell
	var told string
	for fewest := -1; ; time.Sleep(drainPoll) {
		status, err := clientOf(cmd).Status(cmd.Context())
		if err != nil {
			return err
		}
		progress, draining, done := evictionOf(status, result)
		if done {
			return nil
		}
		if unheard.lasts(!draining, unheardFor) {
			return fmt.Errorf("%s no longer says that it is draining; see `drover status`", escape.Printable(result.Node))
		}
		advanced := progress.Pods > 0 && (fewest < 0 || progress.Pods < fewest)
		if advanced {
			fewest = progress.Pods
		}
		if stuck.lasts(!advanced, timeout) {
			return fmt.Errorf("%s is not drained yet: %s. The drain goes on, and `drover drain %[1]s` waits for it again; `drover resume %[1]s` ends it",
				escape.Printable(result.Node), escape.Printable(describeEviction(progress)))
		}
		if progress.Blocked && progress.Reason != told {
			told = progress.Reason
			say(cmd.ErrOrStderr(), "%s", told)
		}
		reportProgress(cmd.Context(), "%s", describeEviction(progress))
	}
}

// evictionOf takes a member's own word for it, as its replicas wait for the same.
func evictionOf(status api.Status, result api.DrainResult) (progress api.KubernetesDrain, draining, done bool) {
	if k := status.Kubernetes; k != nil {
		if i := slices.IndexFunc(k.Drains, func(d api.KubernetesDrain) bool { return d.Node == result.KubernetesNode }); i >= 0 {
			progress, draining = k.Drains[i], true
		}
	}
	if result.Worker {
		return progress, draining, progress.Done
	}
	draining = nodeIs(status, result.Node, api.NodeDraining) || nodeIs(status, result.Node, api.NodeDrained)
	evicting := slices.ContainsFunc(status.Nodes, func(n api.Node) bool { return n.Name == result.Node && n.Evicting })
	return progress, draining, draining && !evicting
}

func describeEviction(d api.KubernetesDrain) string {
	switch {
	case d.Done:
		return "its pods have left"
	case d.Pods == 0 && d.Reason == "":
		return "waiting for Kubernetes"
	case d.Reason == "":
		return phrase.Count(d.Pods, "pod") + " left"
	}
	return phrase.Count(d.Pods, "pod") + " left; " + d.Reason
}
