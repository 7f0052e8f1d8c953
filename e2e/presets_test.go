package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/kubelab"
	"drover/internal/lab/pki"
)

// preset returns what `drover init --preset` writes for these nodes, with a slow election.
func (h *herd) preset(name string, flags ...string) string {
	h.t.Helper()
	var ips []string
	for _, n := range h.nodes {
		ips = append(ips, n.IP().String())
	}
	dir := filepath.Join(h.Dir(), name)
	h.client.Run(binary(), append([]string{"init", dir, "--preset", name, "--nodes", strings.Join(ips, ","), "--address", front.String()}, flags...)...)
	return h.read(name+"/drover.yaml") + relaxed
}

// awaitAPIServer waits for the health of the one backend, and for whether its readiness is unknown.
func (h *herd) awaitAPIServer(health string, unknown bool) {
	h.t.Helper()
	h.awaitBackends("api", health, 1)
	h.nodes[0].awaitStatus(fmt.Sprint("readiness-unknown: ", unknown), func(s api.Status) bool { return warned(s, "readiness-unknown", nil) == unknown })
}

// The server is set up as k3s does it: on every address, closed to anonymous clients, and with an
// authority of its own for clients. drover starts first, and nobody touches it afterwards.
func TestK3sPresetFollowsReadinessByItself(t *testing.T) {
	kubelab.Need(t)
	h := prepare(t, plan{size: 1})
	n := h.nodes[0]
	agent := filepath.Join(n.Dir(), "agent")
	must(t, n.drover.Configure(strings.ReplaceAll(h.preset("k3s"), "/var/lib/rancher/k3s/agent", agent)))
	n.start()
	h.settle()

	clients, clientCA := pki.NewAuthority("k3s-client-ca"), filepath.Join(n.Dir(), "client-ca.crt")
	must(t, os.WriteFile(clientCA, clients.CertPEM(), 0o600))
	kube := kubelab.ForTest(t, n.Host, kubelab.Options{APIServerFlags: []string{
		"--anonymous-auth=false", "--client-ca-file=" + clientCA, "--shutdown-delay-duration=10m",
	}})
	h.awaitAPIServer("up", true) // this machine has yet to join, through the balancer

	issue := func(authority pki.Identity) {
		t.Helper()
		identity := authority.Issue("system:kube-proxy")
		must(t, os.MkdirAll(agent, 0o700))
		must(t, os.WriteFile(filepath.Join(agent, "client-kube-proxy.crt"), identity.CertPEM(), 0o600))
		must(t, os.WriteFile(filepath.Join(agent, "client-kube-proxy.key"), identity.PEM(), 0o600))
	}
	issue(clients)
	h.awaitAPIServer("up", false)
	must(t, kube.ShutDownAPIServer())
	h.awaitAPIServer("not-ready", false)

	// What a former cluster has left must not keep this machine from joining the next.
	issue(pki.NewAuthority("k3s-client-ca"))
	h.awaitAPIServer("up", true)
}

func TestKubeadmPresetFollowsAServerWithoutAnonymousAccess(t *testing.T) {
	kubelab.Need(t)
	h, ctx := prepare(t, plan{size: 1}), t.Context()
	n := h.nodes[0]
	kubeadm := h.preset("kubeadm")
	must(t, n.drover.Configure(kubeadm))
	n.start()
	h.settle()
	h.awaitDig(h.client, front, front.String(), "api.drover.internal")
	kube := kubelab.ForTest(t, n.Host, kubelab.Options{APIServerFlags: []string{"--anonymous-auth=false", "--shutdown-delay-duration=10m"}})
	kubectl := func(args ...string) string {
		t.Helper()
		out, err := h.client.Host.Run(kube.Command(ctx, append(args, "--server=https://"+front.String()+":6443", "--tls-server-name=kubernetes")...))
		must(t, err)
		return out
	}
	h.awaitAPIServer("up", true)
	kubectl("--namespace=kube-system", "create", "serviceaccount", "drover-check")

	h.awaitStore(1, 0)
	token := kubectl("--namespace=kube-system", "create", "token", "drover-check", "--duration=87600h")
	must(t, os.WriteFile(filepath.Join(n.Dir(), "check.token"), []byte(token), 0o600))
	must(t, os.WriteFile(filepath.Join(n.Dir(), "ca.crt"), kube.Config().CAData, 0o600))
	must(t, n.drover.Configure(regexp.MustCompile(`#(token_file|ca|host):`).ReplaceAllString(kubeadm, "$1:")))
	n.cli("apply", n.drover.ConfigFile())
	h.awaitAPIServer("up", false)

	must(t, kube.ShutDownAPIServer())
	h.awaitAPIServer("not-ready", false)
}

func TestOKDPresetFindsEachMachinesRole(t *testing.T) {
	for name, flags := range map[string][]string{
		"listed":  {"--machine=bootstrap=198.51.100.104,master=198.51.100.105,worker=198.51.100.106"},
		"scanned": {"--scan=198.51.100.104-198.51.100.106", "--unverified"},
	} {
		t.Run(name, func(t *testing.T) {
			h, apps := prepare(t, plan{size: 1}), netip.MustParseAddr("198.51.100.101")
			flags = append(flags, "--cluster=okd", "--domain=lab.example", "--apps-address="+apps.String())
			must(t, h.nodes[0].drover.Configure(h.preset("okd", flags...)))
			cert := h.authority("ca.crt", "api.okd.lab.example")
			bootstrap := h.machine("bootstrap", 104).serve(6443, &cert).serve(22623, &cert)
			bootstrap.ready.Store(true)
			master := h.machine("master", 105).serve(6443, &cert)
			worker := h.machine("worker", 106).serve(443, &cert).serve(80, nil).serve(1936, nil)
			neighbour := h.machine("neighbour", 107)
			h.start()
			h.settle()

			apiVia, ignitionVia := netip.AddrPortFrom(front, 6443), netip.AddrPortFrom(front, 22623)
			h.reaches(apiVia, true, "bootstrap")
			for _, m := range []*machine{bootstrap, master, worker} {
				m.asClient().reaches(ignitionVia, true, "bootstrap")
			}
			for _, stranger := range []*herd{h, neighbour.asClient()} {
				stranger.reaches(apiVia, true, "bootstrap")
				if name, err := stranger.whoAnswers(ignitionVia, true); err == nil {
					t.Errorf("%s got an Ignition config from %s", stranger.client.Name, name)
				}
			}
			master.serve(22623, &cert).ready.Store(true)
			bootstrap.shutDown()
			h.reaches(apiVia, true, "master")
			worker.asClient().reaches(ignitionVia, true, "master")
			h.reaches(netip.AddrPortFrom(apps, 443), true, "worker")
			h.reaches(netip.AddrPortFrom(apps, 80), false, "worker")

			h.awaitDig(h.client, front, front.String(), "api.okd.lab.example")
			h.awaitDig(h.client, front, front.String(), "api-int.okd.lab.example")
			h.awaitDig(h.client, front, apps.String(), "console.apps.okd.lab.example")
			if name == "listed" {
				h.awaitDig(h.client, front, "master.okd.lab.example.", "-x", "198.51.100.105")
			}
		})
	}
}

// asClient is the herd with this machine as its client.
func (m *machine) asClient() *herd {
	h := *m.h
	h.client = m.Host
	return &h
}
