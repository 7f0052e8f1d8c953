package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/phrase"
)

func kubernetesSummary(k *api.Kubernetes, now time.Time) string {
	summary := "Kubernetes: watched by no node"
	if len(k.Watching) > 3 {
		summary = fmt.Sprintf("Kubernetes: watched by %d nodes", len(k.Watching))
	} else if len(k.Watching) > 0 {
		summary = "Kubernetes: watched by " + strings.Join(k.Watching, ", ")
	}
	if !k.Changed.IsZero() {
		summary += "; last change " + age(now.Sub(k.Changed)) + " ago"
	}
	return summary
}

// kubernetesRows leaves the reasons to the warnings.
func kubernetesRows(k *api.Kubernetes) [][]string {
	rows := [][]string{{"KUBERNETES SERVICE", "IP", "PORTS", "POLICY", "VIA", "DNS"}}
	for _, s := range k.Services {
		rows = append(rows, []string{s.Name, cmp.Or(phrase.Join(s.IPs, " "), "pending"), strings.Join(s.Ports, " "), s.Policy, s.Via, strings.Join(s.DNS, " ")})
	}
	return rows
}

func drainRows(drains []api.KubernetesDrain) [][]string {
	rows := [][]string{{"KUBERNETES NODE", "DRAIN"}}
	for _, d := range drains {
		rows = append(rows, []string{d.Node, describeEviction(d)})
	}
	return rows
}
