// Package drain empties Kubernetes nodes of their pods.
//
// A drain is kept on its Node, as a label and an annotation, so it outlasts any
// process. Every node of drover's carries out all drains: an eviction that is
// asked for twice does no harm, as the API server alone spends a budget.
package drain

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/api"
	"drover/internal/kube"
	"drover/internal/wakeup"
)

// Action is what a Request asks for.
type Action string

// The actions. Each may be repeated.
const (
	Begin Action = "begin"
	Look  Action = "look"
	End   Action = "end"
)

// Request concerns the Node that has this address, or else this name.
type Request struct {
	Action Action     `json:"action"`
	Name   string     `json:"name"`
	Addr   netip.Addr `json:"addr,omitzero"`
	Consent
}

// Answer is the state of a Node after a Request.
type Answer struct {
	Node     string `json:"node,omitempty"` // empty if there is none
	Evicting bool   `json:"evicting,omitempty"`
	// With either of these, nothing has been changed.
	Objection string `json:"objection,omitempty"` // what the drain would lose
	Forbidden bool   `json:"forbidden,omitempty"` // to the kubeconfig's user
}

// Drainer begins, carries out and ends drains.
type Drainer struct {
	client  *kube.Client
	changed chan struct{}

	working sync.Mutex // held across a request or a round, so that progress never goes back

	mu       sync.Mutex
	progress []api.KubernetesDrain
}

// New makes a Drainer, which evicts only while Run runs.
func New(client *kube.Client) *Drainer {
	return &Drainer{client: client, changed: make(chan struct{}, 1)}
}

// Progress lists the Nodes that are drained, or being drained.
func (d *Drainer) Progress() []api.KubernetesDrain {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.progress)
}

func (d *Drainer) note(progress []api.KubernetesDrain) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.progress = progress
}

// Do carries out a request.
func (d *Drainer) Do(ctx context.Context, r Request) (Answer, error) {
	d.working.Lock()
	defer d.working.Unlock()
	for {
		answer, err := d.try(ctx, r)
		if apierrors.IsForbidden(err) {
			return Answer{Node: answer.Node, Forbidden: true}, nil
		} else if !apierrors.IsConflict(err) {
			return answer, err
		}
	}
}

func (d *Drainer) try(ctx context.Context, r Request) (Answer, error) {
	node, err := d.find(ctx, r)
	if node == nil {
		return Answer{}, err
	}
	switch r.Action {
	case Begin:
		return d.begin(ctx, node, r.Consent)
	case End:
		return Answer{Node: node.Name}, d.end(ctx, node)
	}
	return Answer{Node: node.Name, Evicting: node.Labels[kube.DrainLabel] == kube.DrainEvicting}, nil
}

func (d *Drainer) find(ctx context.Context, r Request) (*corev1.Node, error) {
	var byAddr, byName *corev1.Node
	err := kube.Each(ctx, d.client.Nodes(), metav1.ListOptions{}, func(node *corev1.Node) {
		named := strings.EqualFold(node.Name, r.Name)
		if named {
			byName = node
		}
		there := slices.ContainsFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == r.Addr.String() })
		if there && (byAddr == nil || named) { // a Node that is gone may have had the address
			byAddr = node
		}
	})
	switch {
	case err != nil:
		return nil, err
	case byAddr != nil:
		return byAddr, nil
	}
	return byName, nil
}

func (d *Drainer) begin(ctx context.Context, node *corev1.Node, consent Consent) (Answer, error) {
	answer := Answer{Node: node.Name}
	t := terms{Consent: consent, Cordoned: termsOf(node).Cordoned}
	// One who may not drain is not told what would stand in the way.
	if err := d.patch(ctx, node, nodePatch{}, metav1.DryRunAll); err != nil {
		return answer, err
	}
	pods, err := d.leaving(ctx, node, t)
	if err != nil {
		return answer, err
	}
	if answer.Objection = consent.objection(pods); answer.Objection != "" {
		return answer, nil
	}
	stage := kube.DrainEvicting
	if len(pods) == 0 && kube.Drained(node) {
		stage = kube.DrainDone
	}
	if err := d.mark(ctx, node, stage, t); err != nil {
		return answer, err
	}
	answer.Evicting = stage == kube.DrainEvicting
	others := slices.DeleteFunc(d.Progress(), func(p api.KubernetesDrain) bool { return p.Node == node.Name })
	d.note(append(others, api.KubernetesDrain{Node: node.Name, Pods: len(pods), Done: !answer.Evicting}))
	wakeup.Raise(d.changed)
	return answer, nil
}

func (d *Drainer) end(ctx context.Context, node *corev1.Node) error {
	if _, drained := node.Labels[kube.DrainLabel]; !drained {
		return nil
	}
	var p nodePatch
	p.Metadata.Labels = map[string]*string{kube.DrainLabel: nil}
	p.Metadata.Annotations = map[string]*string{termsAnnotation: nil}
	if termsOf(node).Cordoned {
		p.Spec.Unschedulable = new(false)
	}
	return d.patch(ctx, node, p)
}

// leaving lists the node's pods that have yet to go.
func (d *Drainer) leaving(ctx context.Context, node *corev1.Node, t terms) (pods []*corev1.Pod, err error) {
	here := metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name + "," + kube.UnfinishedPods}
	err = kube.Each(ctx, d.client.Pods(kube.AllNamespaces), here, func(pod *corev1.Pod) {
		if t.leaves(pod, time.Now()) {
			pods = append(pods, pod)
		}
	})
	return pods, err
}

// nodePatch is a merge patch, in which a nil value removes its key.
type nodePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool `json:"unschedulable,omitempty"`
	} `json:"spec"`
}

// mark cordons a node, and writes how far its drain has come.
func (d *Drainer) mark(ctx context.Context, node *corev1.Node, stage string, t terms) error {
	t.Cordoned = t.Cordoned || !node.Spec.Unschedulable
	text, err := json.Marshal(t)
	var p nodePatch
	p.Metadata.Labels = map[string]*string{kube.DrainLabel: &stage}
	p.Metadata.Annotations = map[string]*string{termsAnnotation: new(string(text))}
	p.Spec.Unschedulable = new(true)
	return errors.Join(err, d.patch(ctx, node, p))
}

// patch fails with a conflict if the Node has changed since it was read. Otherwise node follows.
func (d *Drainer) patch(ctx context.Context, node *corev1.Node, p nodePatch, dryRun ...string) error {
	p.Metadata.ResourceVersion = node.ResourceVersion
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	patched, err := d.client.Nodes().Patch(ctx, node.Name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: "drover", DryRun: dryRun})
	if err == nil {
		*node = *patched
	}
	return err
}
