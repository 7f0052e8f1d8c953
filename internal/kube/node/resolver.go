package node

import (
	"net/netip"
	"os"
	"slices"
	"strings"
)

// resolvConfs are the machine's file, and those in which systemd-resolved and NetworkManager
// name the servers behind their own.
var resolvConfs = []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf"}

// resolvConf chooses the file whose servers pods get, and to which the cluster's DNS passes
// other names. In a pod, loopback is the pod itself, so the cluster's DNS would ask itself.
func (s Settings) resolvConf(candidates []string) (string, error) {
	var own []string
	for i, path := range candidates {
		text, _ := os.ReadFile(path) // a missing file has no server
		lines := slices.Collect(strings.Lines(string(text)))
		usable := slices.DeleteFunc(slices.Clone(lines), s.loops)
		if len(usable) == len(lines) && slices.ContainsFunc(usable, isServer) {
			return path, nil
		}
		if i == 0 {
			own = usable
		}
	}
	if !slices.ContainsFunc(own, isServer) { // the server on loopback may listen here too
		own = slices.Insert(own, 0, "nameserver "+s.Address.String()+"\n")
	}
	path := s.path("node.resolv.conf")
	return path, os.WriteFile(path, []byte(strings.Join(own, "")), 0o644)
}

func isServer(line string) bool {
	fields := strings.Fields(line)
	return len(fields) > 1 && fields[0] == "nameserver"
}

func (s Settings) loops(line string) bool {
	if !isServer(line) {
		return false
	}
	ip, _ := netip.ParseAddr(strings.Fields(line)[1])
	return ip.IsLoopback() || ip.IsUnspecified() || ip == s.DNS
}
