package doctor

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/address"
	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/phrase"
	"drover/internal/runner/engine"
)

// checkKernel checks the capabilities and nftables, and returns the firewall's chains.
func (c *chart) checkKernel(self Self) (in, out []filterChain) {
	var sets [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) != nil {
		return nil, nil
	}
	c.checked(topicCapabilities)
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_unprivileged_port_start")
	free, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		free = 1024
	}
	floats := len(self.Config.Addresses) > 0
	lowPort := slices.ContainsFunc(claims(self), func(c claim) bool { return int(c.Addr.Port()) < free })
	has := func(bit int) bool { return sets[bit/32].Effective&(1<<(bit%32)) != 0 }
	loads := self.Config.UsesKernel() && !has(unix.CAP_SYS_ADMIN) // which includes both
	var missing []string
	for _, need := range []struct {
		bit    int
		name   string
		needed bool
	}{
		{unix.CAP_NET_ADMIN, "CAP_NET_ADMIN to hold addresses", floats},
		{unix.CAP_NET_RAW, "CAP_NET_RAW to announce addresses", floats},
		{unix.CAP_NET_BIND_SERVICE, "CAP_NET_BIND_SERVICE to listen below port " + strconv.Itoa(free), lowPort},
		{unix.CAP_BPF, "CAP_BPF for the kernel path", loads},
		{unix.CAP_PERFMON, "CAP_PERFMON for the kernel path", loads},
	} {
		if need.needed && !has(need.bit) {
			missing = append(missing, need.name)
		}
	}
	if len(missing) > 0 {
		c.problem(topicCapabilities, "capability-missing", "drover lacks %s", and(missing)).Advice = "Run it as root, or grant them: " +
			"AmbientCapabilities= in a systemd unit, --cap-add for a container, securityContext.capabilities in a pod."
	}
	in, out, err = listFilterChains()
	if err != nil && floats && has(unix.CAP_NET_ADMIN) {
		f := c.problem(topicCapabilities, "nftables-missing", "nftables cannot be used, so shared ports fail and moves reset connections: %v", err)
		f.Advice, f.Commands = "Load the kernel's module:", []api.Remedy{{Tool: "kmod", Command: "modprobe nf_tables"}}
	}
	return in, out
}

// checkAddresses finds each floating address's place, and asks who answers for it and for the peers.
func (c *chart) checkAddresses(ctx context.Context, self Self, peers []netip.Addr, e *exam) (map[string][]address.Place, error) {
	host, err := address.ReadInterfaces(self.Config)
	if err != nil {
		return nil, err
	}
	c.checked(topicAddresses)
	own := "it has no address"
	if subnets := host.Subnets(); len(subnets) > 0 {
		words := phrase.Each(subnets, func(subnet netip.Prefix) string { return subnet.Masked().String() })
		own = "its subnets are " + and(slices.Compact(words))
	}
	if !self.Addr.IsValid() {
		c.problem(topicAddresses, "no-address", "it has no address at which other nodes could reach it; %s", own).Advice = "Wait for DHCP, or correct `network`."
	}
	placed := map[string][]address.Place{}
	var questions []address.Place
	for _, a := range self.Config.Addresses {
		if a.Where.Matches(self.Labels) {
			if places := c.place(host, a, own); len(places) > 0 {
				placed[a.Name], e.Placed, questions = places, append(e.Placed, a.Name), append(questions, places...)
			}
		}
		if a.VRRP != nil && placed[a.Name] != nil {
			e.Routers = append(e.Routers, uint32(a.VRRP.ID))
		}
	}
	for _, peer := range slices.DeleteFunc(slices.Clone(peers), func(p netip.Addr) bool { return !p.IsValid() || p == self.Addr }) {
		places, _ := host.Locate(config.Address{IPs: []netip.Addr{peer}}) // none, for a peer behind a router
		questions = append(questions, places...)
	}
	e.MACs = host.MACs()
	e.Answers, _ = host.Ask(ctx, questions) // checkKernel tells of a missing capability
	return placed, nil
}

func (c *chart) place(host address.Interfaces, a config.Address, own string) []address.Place {
	places, err := host.Locate(a)
	switch {
	case err != nil && a.Interface != "":
		c.problem(topicAddresses, "interface-missing", "it cannot hold %s: %v", a.Name, err).Advice =
			"Correct `interface` or leave it out, or keep the address off this node with `where`."
		return nil
	case err != nil:
		c.problem(topicAddresses, "address-outside", "%s of the address %s is outside every subnet; %s", a.IPs[0], a.Name, own).Advice =
			"Choose an IP from the nodes' subnet. For one that is routed here, set `interface`; to keep it off this node, `where`."
		return nil
	}
	for _, p := range places {
		if !p.Up {
			c.problem(topicAddresses, "link-down", "%s, the interface of %s, is down or has no carrier", p.Interface, a.Name).Advice =
				"Check its cable, and `ip link`."
			return nil
		}
		if p.Permanent && a.VRRP == nil {
			c.problem(topicAddresses, "address-static", "it has %s of the address %s as a fixed address, which drover did not add", p.IP, a.Name).Advice =
				"Take it out of the machine's network settings, or stop the program that adds it. To share it with keepalived, set `vrrp`."
		}
	}
	return places
}

func (c *chart) checkNames(ctx context.Context, self Self) {
	for _, h := range resolve(ctx, self.Config.Nodes.Seeds) {
		if _, err := netip.ParseAddr(h.name); err != nil {
			c.checked(topicNames)
		}
		if h.err != nil {
			c.unresolved(h)
		}
	}
}

// checkPrograms looks for the commands that the config may run on this node.
func (c *chart) checkPrograms(self Self) {
	find := func(key string, command []string) {
		// A relative path starts at a replica's own folder.
		if self.NoExec || len(command) == 0 || strings.Contains(command[0], "${") || strings.Index(command[0], "/") > 0 {
			return
		}
		c.checked(topicPrograms)
		if _, err := exec.LookPath(command[0]); err != nil {
			why := "is not installed"
			if errors.Is(err, fs.ErrPermission) {
				why = "is not executable"
			}
			c.problem(topicPrograms, "program-missing", "%s, which %s names, %s", command[0], key, why).Advice =
				"Install it on every node that may need it, or correct the config."
		}
	}
	for _, a := range self.Config.Addresses {
		key := "addresses." + a.Name
		if a.Where.Matches(self.Labels) {
			find(key+".acquire", a.Acquire)
			find(key+".notify", a.Notify)
			find(key+".on_master", a.OnMaster)
			find(key+".on_backup", a.OnBackup)
			find(key+".on_fault", a.OnFault)
			find(key+".on_stop", a.OnStop)
			if a.Check != nil {
				find(key+".check", a.Check.Command)
			}
		}
	}
	for _, b := range self.Config.Balancers {
		find("balancers."+b.Name+".check", b.Check.Command)
	}
	for _, p := range programsOf(self) {
		_, ownPath := p.Env["PATH"]
		if p.versioned != "" {
			find("kubernetes", []string{p.versioned})
		} else if p.Image == "" && !ownPath && p.Files[p.Command[0]] == nil {
			find(p.kind+"s."+p.name+".command", p.Command)
		}
	}
}

// program is a service or a job that may run on this node.
type program struct {
	kind, name string
	versioned  string // as in config.Workload
	config.Program
}

func programsOf(self Self) (programs []program) {
	for _, s := range self.Config.Services {
		if s.Where.Matches(self.Labels) {
			programs = append(programs, program{"service", s.Name, s.Versioned, s.Program})
		}
	}
	for _, job := range self.Config.Jobs {
		if job.Where.Matches(self.Labels) {
			programs = append(programs, program{"job", job.Name, "", job.Program})
		}
	}
	return programs
}

func (c *chart) checkEngine(ctx context.Context, self Self) {
	programs := programsOf(self)
	i := slices.IndexFunc(programs, func(p program) bool { return p.Image != "" })
	if i < 0 || self.NoExec {
		return
	}
	c.checked(topicEngine)
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	opened, err := engine.Open(ctx)
	if err == nil {
		opened.Close()
		return
	}
	f := c.problem(topicEngine, "engine-missing", "it cannot run the %s %s: %v", programs[i].kind, programs[i].name, err)
	f.Advice = "Install Podman or Docker, and start it:"
	f.Commands = []api.Remedy{{Tool: "podman", Command: "systemctl enable --now podman.socket"}, {Tool: "docker", Command: "systemctl enable --now docker"}}
}
