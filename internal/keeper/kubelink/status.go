package kubelink

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/kube"
	"drover/internal/kube/lb"
	"drover/internal/notice"
)

// Report says whether this node follows the API, and what is amiss.
func (l *Integration) Report() (watching bool, warnings notice.Warnings) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.order.Setup == nil {
		return false, nil
	}
	warnings = append(warnings, l.report.Warnings...)
	if l.crash != "" {
		warnings.Add(notice.KubernetesProcess, "the Kubernetes process has ended, and starts again: %s", l.crash)
	}
	why := l.refusal
	if l.order.State.Format > lb.Format {
		why = "a newer drover has written the state"
	} else if !l.order.Cluster.Quorum {
		why = "the store has no quorum"
	}
	if l.report.Behind && why != "" {
		warnings.Add(notice.KubernetesBehind, "changes in Kubernetes wait, and what was last known keeps serving: %s", why)
	}
	return l.report.Watching, warnings
}

// Describe adds Kubernetes to a status. cfg is the config as written.
func Describe(status *api.Status, cfg *config.Config, state lb.State, watching []string) {
	if cfg.Kubernetes == nil {
		return
	}
	k := &api.Kubernetes{Watching: append([]string{}, watching...), Changed: state.Time(), Services: []api.KubernetesService{}}
	status.Kubernetes = k
	for _, s := range state.Served(cfg) {
		described := api.KubernetesService{
			Name: s.Name, IPs: append([]netip.Addr{}, s.IPs...), Policy: "Cluster", Via: string(s.Via), Reason: s.Problem.Message,
		}
		if s.Local {
			described.Policy = "Local"
		}
		if len(s.IPs) == 0 {
			described.Reason = cmp.Or(described.Reason, "the config no longer allows its address")
		}
		for _, p := range s.Ports {
			described.Ports = append(described.Ports, p.String())
		}
		for _, host := range state.Names(cfg, s) {
			described.DNS = append(described.DNS, strings.TrimSuffix(host.Name, "."))
		}
		k.Services = append(k.Services, described)
		if described.Reason != "" {
			status.Warnings.Add(notice.KubernetesService, "the Service %s: %s", s.Name, described.Reason)
		}
	}
	if cfg.Kubernetes.Ingress != nil {
		warnOfIngresses(status, state.Ingress.ComplaintsAt(time.Now()))
	}
}

func warnOfIngresses(status *api.Status, all []kube.Complaint) {
	if len(all) == 0 {
		return
	}
	more := ""
	if len(all) > 1 {
		more = fmt.Sprintf("; `kubectl get events -A --field-selector source=drover` has %d more", len(all)-1)
	}
	status.Warnings.Add(notice.KubernetesIngress, "the Ingress %s/%s: %s%s", all[0].About.Namespace, all[0].About.Name, all[0].Message, more)
}
