package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/nftables"

	"drover/internal/api"
	"drover/internal/netfilter"
)

// filterChain is an nftables chain that filters what comes in, or what goes out.
type filterChain struct {
	Family string `json:"family"`
	Table  string `json:"table"`
	Name   string `json:"name"`
}

func listFilterChains() (in, out []filterChain, err error) {
	chains, err := new(nftables.Conn).ListChains()
	for _, c := range chains {
		found := filterChain{netfilter.FamilyName(c.Table.Family), c.Table.Name, c.Name}
		switch {
		case found.Family == "" || c.Type != nftables.ChainTypeFilter || c.Hooknum == nil:
		case *c.Hooknum == *nftables.ChainHookInput:
			in = append(in, found)
		case *c.Hooknum == *nftables.ChainHookOutput:
			out = append(out, found)
		}
	}
	return in, out, err
}

// plainName needs no quotes, in a shell or in nft.
var plainName = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)

// letIn words the commands that open flows, for each tool that may run the firewall.
func letIn(flows []flow, from []*patient, chains []filterChain) []api.Remedy {
	var ports, protocols, firewalld, ufw []string
	for _, f := range flows {
		if f.Protocol != protocolVRRP {
			ports = append(ports, fmt.Sprintf("--add-port=%d/%s", f.Port, f.transport()))
			ufw = append(ufw, fmt.Sprintf("ufw allow %d/%s", f.Port, f.transport()))
			continue
		}
		protocols = append(protocols, "--add-protocol=vrrp")
		for _, p := range from { // older versions of ufw do not know the protocol
			ufw = append(ufw, "ufw allow from "+p.addr.String())
		}
	}
	// Adding them twice spares a reload, which would drop other programs' runtime rules.
	for _, options := range [][]string{ports, protocols} { // one call takes only one kind
		if both := strings.Join(options, " "); both != "" {
			firewalld = append(firewalld, "firewall-cmd "+both, "firewall-cmd --permanent "+both)
		}
	}
	return append([]api.Remedy{
		{Tool: "firewalld", Command: strings.Join(firewalld, " && ")},
		{Tool: "ufw", Command: strings.Join(ufw, " && ")},
	}, acceptRules(chains, flows, from)...)
}

// acceptRules words the commands that put a rule for the flows first in each chain.
func acceptRules(chains []filterChain, flows []flow, peers []*patient) (remedies []api.Remedy) {
	for _, c := range chains {
		tool, commands := "nftables", []string{}
		byIptables := c.Table == "filter" && (c.Name == "INPUT" || c.Name == "OUTPUT") && c.Family != "inet"
		if c.Table == "firewalld" || netfilter.IsOwn(c.Table) || slices.Contains([]string{"mangle", "raw", "security"}, c.Table) ||
			c.Family == "ip6" && peers[0].addr.Is4() || c.Family == "ip" && peers[0].addr.Is6() || !plainName.MatchString(c.Table) || !plainName.MatchString(c.Name) {
			continue
		}
		for _, f := range flows {
			nft, iptables := fmt.Sprintf("%s dport %d", f.transport(), f.Port), fmt.Sprintf("-p %s --dport %d", f.transport(), f.Port)
			if f.Protocol == protocolVRRP {
				nft, iptables = "meta l4proto 112", "-p 112"
			}
			if byIptables {
				tool = c.Family + "tables"
				commands = append(commands, fmt.Sprintf("%s -I %s %s -j ACCEPT", tool, c.Name, iptables))
			} else {
				commands = append(commands, fmt.Sprintf("nft insert rule %s %s %s %s accept", c.Family, c.Table, c.Name, nft))
			}
		}
		remedies = append(remedies, api.Remedy{Tool: tool, Command: strings.Join(commands, " && ")})
	}
	return remedies
}

func letOut(flows []flow, to []*patient, chains []filterChain) []api.Remedy {
	var ufw []string
	for _, f := range flows {
		if f.Protocol != protocolVRRP {
			ufw = append(ufw, fmt.Sprintf("ufw allow out %d/%s", f.Port, f.transport()))
			continue
		}
		for _, p := range to {
			ufw = append(ufw, "ufw allow out to "+vrrpGroup(p.addr).String(), "ufw allow out to "+p.addr.String())
		}
	}
	slices.Sort(ufw)
	return append([]api.Remedy{{Tool: "ufw", Command: strings.Join(slices.Compact(ufw), " && ")}}, acceptRules(chains, flows, to)...)
}
