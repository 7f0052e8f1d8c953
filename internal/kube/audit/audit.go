// Package audit finds the Deployments and StatefulSets of a Kubernetes cluster
// that would lose all or most of their pods with one node or zone.
package audit

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// IgnoreAnnotation leaves a workload out, if its value is "ignore".
const IgnoreAnnotation = "drover/audit"

// defaultZoneLabels are Kubernetes' own label and the one of drover's examples.
var defaultZoneLabels = []string{corev1.LabelTopologyZone, "zone"}

// Loss is how much of a workload one failure takes.
type Loss string

// The losses.
const (
	All      Loss = "all"
	Majority Loss = "majority" // more than half, and not all
)

// Options choose what is audited.
type Options struct {
	Namespace   string   // empty for all
	Selector    string   // on the workloads' labels
	ZoneLabels  []string // empty for the usual ones
	MinReplicas int
}

// Report is the output of `drover kube audit --json`.
type Report struct {
	Nodes      int        `json:"nodes"`
	ZoneLabels []string   `json:"zone_labels"` // those that were audited
	AtRisk     int        `json:"at_risk"`
	Workloads  []Workload `json:"workloads"`
	Notes      []string   `json:"notes"` // what the audit could not judge
}

// Workload is one Deployment or StatefulSet.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Replicas  int    `json:"replicas"`
	Ready     int    `json:"ready"`
	// Pods is the number counted: the ready ones, or else all that have a node.
	Pods  int    `json:"pods"`
	Risks []Risk `json:"risks"`
}

// Risk is a failure that takes more than half of a workload's pods.
type Risk struct {
	Domain string `json:"domain"`          // "node" or "zone"
	Label  string `json:"label,omitempty"` // of a zone
	Name   string `json:"name"`
	Pods   int    `json:"pods"`
	Loses  Loss   `json:"loses"`
}

// Inventory is what an audit needs to know of a cluster.
type Inventory struct {
	Nodes     map[string]map[string]string // their labels, by name
	Workloads []Placed
}

// Placed is a workload, and the node of each of its pods.
type Placed struct {
	Kind, Namespace, Name string
	Replicas              int
	Ready, Unready        []string
}

// Assess judges an inventory.
func Assess(inventory Inventory, options Options) (Report, error) {
	report := Report{Nodes: len(inventory.Nodes), ZoneLabels: []string{}, Workloads: []Workload{}, Notes: []string{}}
	if err := report.chooseZoneLabels(inventory.Nodes, options.ZoneLabels); err != nil {
		return report, err
	}
	slices.SortFunc(inventory.Workloads, func(a, b Placed) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	for _, placed := range inventory.Workloads {
		if placed.Replicas >= max(1, options.MinReplicas) {
			report.add(placed, inventory.Nodes)
		}
	}
	return report, nil
}

// chooseZoneLabels takes the labels asked for, or those of the usual ones that
// divide the nodes. In a cluster of one zone, every workload would be reported.
func (r *Report) chooseZoneLabels(nodes map[string]map[string]string, asked []string) error {
	candidates := asked
	if len(asked) == 0 {
		candidates = defaultZoneLabels
	}
	for _, label := range candidates {
		zones, without := map[string]bool{}, 0
		for _, labels := range nodes {
			if zone := labels[label]; zone != "" {
				zones[zone] = true
			} else {
				without++
			}
		}
		switch {
		case slices.Contains(r.ZoneLabels, label):
		case len(zones) == 0 && len(asked) > 0:
			return fmt.Errorf("no node has the label %q", label)
		case len(zones) == 0:
		case len(zones) == 1 && without == 0 && len(asked) == 0:
			r.note("all nodes have the same %s, so its loss is not audited", label)
		default:
			r.ZoneLabels = append(r.ZoneLabels, label)
			if without > 0 {
				r.note("the label %s is missing on %d of %d nodes, whose pods count as in no zone", label, without, len(nodes))
			}
		}
	}
	if len(r.ZoneLabels) == 0 && len(r.Notes) == 0 {
		r.note("no node has a zone label, so only the loss of a node is audited")
	}
	return nil
}

func (r *Report) add(placed Placed, nodes map[string]map[string]string) {
	pods := placed.Ready
	if len(pods) == 0 {
		pods = placed.Unready
		name := placed.Kind + " " + placed.Namespace + "/" + placed.Name
		if len(pods) == 0 {
			r.note("%s has no pod on any node", name)
		} else {
			r.note("%s has no ready pod, so its unready ones are counted", name)
		}
	}
	w := Workload{placed.Kind, placed.Namespace, placed.Name, placed.Replicas, len(placed.Ready), len(pods), []Risk{}}
	w.judge(Risk{Domain: "node"}, pods, func(node string) string { return node })
	for _, label := range r.ZoneLabels {
		w.judge(Risk{Domain: "zone", Label: label}, pods, func(node string) string { return nodes[node][label] })
	}
	r.Workloads = append(r.Workloads, w)
	if len(w.Risks) > 0 {
		r.AtRisk++
	}
}

func (w *Workload) judge(risk Risk, pods []string, domainOf func(node string) string) {
	counts := map[string]int{}
	for _, node := range pods {
		counts[domainOf(node)]++
	}
	delete(counts, "")
	for name, count := range counts {
		if 2*count > len(pods) { // true of one domain at most
			risk.Name, risk.Pods, risk.Loses = name, count, Majority
			if count == len(pods) {
				risk.Loses = All
			}
			w.Risks = append(w.Risks, risk)
		}
	}
}

func (r *Report) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

// Fails reports whether some workload risks at least that loss.
func (r *Report) Fails(at Loss) bool {
	return slices.ContainsFunc(r.Workloads, func(w Workload) bool {
		return slices.ContainsFunc(w.Risks, func(risk Risk) bool { return at == Majority || risk.Loses == All })
	})
}
