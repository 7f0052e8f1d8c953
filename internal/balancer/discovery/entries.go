package discovery

import (
	"net/netip"
	"slices"
	"strings"

	"drover/internal/config"
	"drover/internal/notice"
)

// maxWeight is that of the config.
const maxWeight = 256

// addRecords follows RFC 2782 as far as a pool can: the lowest priority serves,
// and all others are its backups.
func (s *search) addRecords(entry config.Backend) {
	answer := s.Records(entry.Host)
	switch {
	case answer.Pending:
		s.found.Pending = true
	case len(answer.Records) == 0:
		s.warn(notice.BackendUnresolved, "%s has no address: %s", entry.Host, answer.Failure)
	case answer.Failure != "":
		s.warn(notice.BackendNameStale, "%s keeps its last known records: %s", entry.Host, answer.Failure)
	}
	heaviest := maxWeight
	for _, record := range answer.Records {
		heaviest = max(heaviest, int(record.Weight))
	}
	for _, record := range answer.Records {
		target := entry
		target.Host, target.Port = strings.TrimSuffix(record.Target, "."), record.Port
		target.Weight = max(1, int(record.Weight)*maxWeight/heaviest)
		target.Backup = entry.Backup || record.Priority > answer.Records[0].Priority
		s.addName(target, record.Target)
	}
}

func (s *search) addScanned(entry config.Backend) {
	answer := s.Scanned(s.balancer.Name, entry)
	s.found.Pending = s.found.Pending || answer.Pending
	for _, ip := range answer.Addrs {
		// A range may well hold the nodes, and that is nobody's mistake.
		if !s.isListener(netip.AddrPortFrom(ip, entry.Port)) {
			s.add(entry, ip.String(), ip)
		}
	}
}

// addSameHosts takes another balancer's hosts, whatever its check says of them.
// Its warnings stay its own.
func (s *search) addSameHosts(entry config.Backend) {
	i := slices.IndexFunc(s.Balancers, func(b config.Balancer) bool { return b.Name == entry.SameHostsAs })
	if i < 0 {
		return
	}
	other := s.search(s.Balancers[i])
	s.found.Pending = s.found.Pending || other.found.Pending
	for i, member := range other.found.Members {
		same := entry
		same.Host, same.Name, same.Backup = member.Host, other.origins[i].given, entry.Backup || member.Backup
		s.addAs(member.Role, same, other.origins[i].host, member.Addr.Addr())
	}
}
