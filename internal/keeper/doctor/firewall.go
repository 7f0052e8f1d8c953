package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/nftables"

	"drover/internal/api"
)

// inputChain is an nftables chain that filters what comes in.
type inputChain struct {
	Family string `json:"family"`
	Table  string `json:"table"`
	Name   string `json:"name"`
}

func listInputChains() (found []inputChain, err error) {
	conn, err := nftables.New()
	if err != nil {
		return nil, err
	}
	chains, err := conn.ListChains()
	families := map[nftables.TableFamily]string{nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6"}
	for _, c := range chains {
		if family := families[c.Table.Family]; family != "" && c.Type == nftables.ChainTypeFilter && c.Hooknum != nil && *c.Hooknum == *nftables.ChainHookInput {
			found = append(found, inputChain{family, c.Table.Name, c.Name})
		}
	}
	return found, err
}

// plainName needs no quotes, in a shell or in nft.
var plainName = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)

// letIn words the commands that open flows, for each tool that may run the firewall.
func letIn(flows []flow, from []*patient, chains []inputChain) []api.Remedy {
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
	remedies := []api.Remedy{
		{Tool: "firewalld", Command: strings.Join(firewalld, " && ")},
		{Tool: "ufw", Command: strings.Join(ufw, " && ")},
	}
	for _, c := range chains {
		tool, commands := "nftables", []string{}
		byIptables := c.Table == "filter" && c.Name == "INPUT" && c.Family != "inet"
		if c.Table == "firewalld" || strings.HasPrefix(c.Table, "drover") || c.Table == "mangle" || c.Table == "security" ||
			c.Family == "ip6" && from[0].addr.Is4() || c.Family == "ip" && from[0].addr.Is6() || !plainName.MatchString(c.Table) || !plainName.MatchString(c.Name) {
			continue
		}
		for _, f := range flows {
			nft, iptables := fmt.Sprintf("%s dport %d", f.transport(), f.Port), fmt.Sprintf("-p %s --dport %d", f.transport(), f.Port)
			if f.Protocol == protocolVRRP {
				nft, iptables = "meta l4proto 112", "-p 112"
			}
			if byIptables {
				tool = c.Family + "tables"
				commands = append(commands, fmt.Sprintf("%s -I INPUT %s -j ACCEPT", tool, iptables))
			} else {
				commands = append(commands, fmt.Sprintf("nft insert rule %s %s %s %s accept", c.Family, c.Table, c.Name, nft))
			}
		}
		remedies = append(remedies, api.Remedy{Tool: tool, Command: strings.Join(commands, " && ")})
	}
	return remedies
}

func letOut(flows []flow, to []*patient) []api.Remedy {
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
	return []api.Remedy{{Tool: "ufw", Command: strings.Join(slices.Compact(ufw), " && ")}}
}
