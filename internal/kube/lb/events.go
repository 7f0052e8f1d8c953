package lb

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/phrase"
)

// Events tells in words what has changed. Pods come and go unremarked.
func Events(last, next Content) (events notice.Events) {
	for _, was := range last.Services {
		if len(was.IPs) > 0 && next.service(was.Name).Name == "" {
			events.Add(notice.ServiceAddressReleased, was.Name, "the Service %s is gone or no longer drover's, and gives up %s", was.Name, listIPs(was.IPs))
		}
	}
	for _, is := range next.Services {
		was := last.service(is.Name)
		switch {
		case slices.Equal(was.IPs, is.IPs):
		case len(is.IPs) == 0:
			events.Add(notice.ServiceAddressReleased, is.Name, "the Service %s has lost %s", is.Name, listIPs(was.IPs))
		case len(was.IPs) == 0:
			events.Add(notice.ServiceAddressAssigned, is.Name, "the Service %s has %s", is.Name, listIPs(is.IPs))
		default:
			events.Add(notice.ServiceAddressAssigned, is.Name, "the Service %s has %s in place of %s", is.Name, listIPs(is.IPs), listIPs(was.IPs))
		}
		if is.Problem != was.Problem && is.Problem.Reason != "" {
			events.Add(notice.ServiceProblem, is.Name, "the Service %s is not served as it asks: %s", is.Name, is.Problem.Message)
		}
	}
	for _, selector := range slices.Sorted(maps.Keys(next.Selected)) {
		was, is := last.Selected[selector], next.Selected[selector]
		for _, change := range [][2]string{{"now", missing(is, was)}, {"no longer", missing(was, is)}} {
			if change[1] != "" {
				events.Add(notice.KubernetesNodes, "", "the Kubernetes nodes for %q %s include %s", cmp.Or(selector, "all"), change[0], change[1])
			}
		}
	}
	return events
}

// missing names those of hosts that others lacks.
func missing(hosts, others []Host) string {
	const most = 8
	var names []string
	for _, h := range hosts {
		if !slices.Contains(others, h) {
			names = append(names, fmt.Sprintf("%s (%s)", h.Name, h.Addr))
		}
	}
	return strings.Join(phrase.AtMost(most, names), ", ")
}

// Foresee says what another config would take from the Services.
func (s State) Foresee(before, after *config.Config) (said []string) {
	kept := Content{Services: s.Served(after)}
	for _, was := range s.Served(before) {
		lost := slices.DeleteFunc(slices.Clone(was.IPs), func(ip netip.Addr) bool { return slices.Contains(kept.service(was.Name).IPs, ip) })
		if len(lost) > 0 {
			said = append(said, fmt.Sprintf("the Service %s loses %s, and connections to it end", was.Name, listIPs(lost)))
		} else if len(was.IPs) > 0 && !servesClass(after.Kubernetes, was.Class) {
			said = append(said, fmt.Sprintf("the Service %s is no longer served, because of its class", was.Name))
		}
	}
	return said
}
