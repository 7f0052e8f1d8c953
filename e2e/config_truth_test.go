package e2e

import (
	"crypto/tls"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
	"drover/internal/lab/pki"
)

// withFiles is a config whose nodes each have their own certificate and page.
const withFiles = `balancers: {site: {listen: ":443", mode: http, tls: {cert: site.pem}, respond: {file: page.html}}}` + "\n"

// put writes a file beside the node's config.
func (n *node) put(name, content string) {
	n.t.Helper()
	must(n.t, os.WriteFile(filepath.Join(n.Dir(), name), []byte(content), 0o600))
}

// siteHerd installs withFiles, and starts no node.
func siteHerd(t *testing.T) (*herd, pki.Identity) {
	h, ca := prepare(t, plan{}), pki.NewAuthority("lab")
	first := string(ca.Issue("first").PEM())
	for _, n := range h.nodes {
		n.put("site.pem", first)
		n.put("page.html", "first")
		must(t, n.drover.Configure(h.render(withFiles)))
	}
	return h, ca
}

// shows waits until each node shows the certificate with a name.
func (h *herd) shows(name string, nodes ...*node) {
	h.t.Helper()
	for _, n := range nodes {
		labtest.Eventually(h.t, n.Name+" to show the certificate "+name, func() bool { return h.certificateOf(n) == name })
	}
}

func (h *herd) certificateOf(n *node) string {
	raw, err := h.client.Dial(patiently(h.t), "tcp", netip.AddrPortFrom(n.IP(), 443).String())
	if err != nil {
		return ""
	}
	defer raw.Close()
	conn := tls.Client(raw, &tls.Config{InsecureSkipVerify: true})
	if conn.HandshakeContext(patiently(h.t)) != nil {
		return ""
	}
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName
}

func TestARenewalReachesAllNodesAndNoOldCopyUndoesIt(t *testing.T) {
	h, ca := siteHerd(t)
	h.start()
	h.awaitStore(3, 0)
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	for _, n := range []*node{n1, n2} {
		n.put("site.pem", string(ca.Issue(n.Name).PEM()))
		h.shows(n.Name, h.nodes...)
	}

	must(t, n3.drover.Configure(h.render(withFiles+"# an edit")))
	says(t, n3.cli("plan", n3.drover.ConfigFile()), "site.pem is older")
	says(t, n3.cli("apply", n3.drover.ConfigFile()), "made revision 4")
	h.shows(n2.Name, h.nodes...)
	n1.awaitStatus("no warning", func(s api.Status) bool { return len(s.Warnings) == 0 })

	// With no quorum, a blank machine gets the revision from the one node that is up.
	n2.stop()
	n3.wipe()
	must(t, os.Remove(filepath.Join(n3.Dir(), "page.html")))
	n3.start()
	h.shows(n2.Name, n3)
	n3.cli("config", "--write", n3.Dir())
	n3.Run(binary(), "check", n3.drover.ConfigFile())
}

func TestABlankNodeThatLacksFilesAndPeersSaysSoAndExits(t *testing.T) {
	h, _ := siteHerd(t)
	n1 := h.nodes[0]
	must(t, os.Remove(filepath.Join(n1.Dir(), "page.html")))
	n1.start()
	if err := n1.drover.Keeper.Wait(patiently(t)); err == nil || n1.drover.Alive() {
		t.Fatalf("it ends with %v", err)
	}
	says(t, n1.log(), "page.html is missing")
}

func TestAnUpgradeKeepsACertificateThatWasNeverApplied(t *testing.T) {
	h, ca := siteHerd(t)
	for _, n := range h.nodes {
		n.installPrevious()
	}
	h.start()
	h.awaitStore(3, 0)
	n1, n2 := h.nodes[0], h.nodes[1]
	n2.put("page.html", "second")
	n2.cli("apply", n2.drover.ConfigFile())
	must(t, n2.drover.Configure(h.render(withFiles+"# the others are behind")))
	n2.cli("apply", n2.drover.ConfigFile())
	n1.put("site.pem", string(ca.Issue("renewed").PEM()))
	h.shows("renewed", n1)

	n1.upgrade()
	h.shows("renewed", h.nodes...)
	must(t, n1.drover.Configure(h.render(withFiles+"# an edit")))
	n1.cli("apply", n1.drover.ConfigFile())
	copied := filepath.Join(h.Dir(), "copy")
	n1.cli("config", "--write", copied)
	if page, err := os.ReadFile(filepath.Join(copied, "page.html")); string(page) != "second" {
		t.Errorf("the page is %q: %v", page, err)
	}
}

func TestApplyFailsForWhatItWouldBreakAndForNothingElse(t *testing.T) {
	const forwarding = oneAddress + "dns: {listen: 'front:53', forward: {.: [198.51.100.99]}}\n"
	h := stored(t, plan{config: forwarding})
	h.settle()
	n1, n3 := h.nodes[0], h.nodes[2]
	unnoticed := h.calm()
	labtest.Eventually(t, "the forwarder to be reported", func() bool {
		_, _ = h.client.Host.Run(exec.Command("dig", "+time=1", "+tries=1", "@"+front.String(), "any.example"))
		return warned(n1.status(), "dns-upstream-down", nil)
	})
	says(t, n1.cli("apply", h.file(h.render(forwarding+"# unrelated"))), "made revision 2")

	for _, address := range []string{"198.51.10.100", "{ip: 198.51.100.100, interface: eth9}", "{ip: 198.51.100.100, where: {role: none}}"} {
		file := h.file(h.render(strings.Replace(forwarding, "198.51.100.100", address, 1)))
		says(t, n1.cli("plan", file), "APPLY WILL REFUSE", "could hold the address front")
		says(t, n1.refuses("apply", file), "nothing was changed", "on n1, n2, n3")
	}

	// Only the attempt shows that this port is taken.
	n3.Listen("tcp", ":9100")
	says(t, n1.refuses("apply", h.file(h.render(forwarding+"metrics: {listen: ':9100'}"))), "revision 3 failed", "on n3")
	h.runs(forwarding+"# unrelated", h.nodes...)
	unnoticed()
}

func TestAChangeWithoutAQuorumMeetsAnother(t *testing.T) {
	h := stored(t, plan{config: oneAddress})
	n1, n3 := h.nodes[0], h.nodes[2]
	apart := func(theirs, ours string) {
		n3.Unplug()
		n3.awaitWarning("store-no-quorum", nil)
		says(t, n3.cli("apply", "--local", h.file(h.render(ours))), "becomes a revision")
		if theirs != "" {
			n1.awaitState(n3, api.NodeDown)
			n1.cli("apply", h.file(h.render(theirs)))
		}
		n3.Plug()
	}
	apart("", second("81"))
	n1.awaitStatus("the change as a revision", func(s api.Status) bool { return s.Revision == 2 })
	h.awaitStore(3, 0)
	h.runs(second("81"), h.nodes...)

	apart(second("82"), second("83"))
	n1.awaitWarning("config-conflict", n3)
	h.runs(second("82"), h.nodes...)
	says(t, n3.cli("config", "--conflict"), "front:83")
	says(t, n3.refuses("config", "--dismiss"), "--yes")
	n3.cli("config", "--dismiss", "--yes")
	n1.awaitStatus("no conflict", func(s api.Status) bool { return !warned(s, "config-conflict", nil) })
}

// The advice is taken from the messages themselves.
func TestTheAdviceOnTheClustersNameAndSecretLosesNothing(t *testing.T) {
	h := stored(t, plan{config: oneAddress})
	n1 := h.nodes[0]
	credentials := n1.credentials()
	h.outsider(credentials, n1).put("kept", "yes")
	n1.cli("apply", h.file(h.render(second("81"))))
	intact := func() {
		t.Helper()
		h.awaitStore(3, 0)
		h.served(h.fromTo(h.client, front, 81))
		says(t, n1.cli("config", "2"), "front:81")
		h.outsider(credentials, n1).expect("kept", "yes")
	}
	restartAll := func() {
		for _, n := range h.nodes {
			n.stop()
		}
		h.start()
	}

	renamed := strings.Replace(h.render(second("81")), "cluster: lab", "cluster: renamed", 1)
	says(t, n1.refuses("apply", h.file(renamed)), "drover config --write")
	for _, n := range h.nodes {
		n.cli("config", "--write", n.Dir())
		must(t, n.drover.Configure(renamed))
	}
	restartAll()
	n1.awaitStatus("the new name as a revision", func(s api.Status) bool { return s.Revision == 3 && len(s.Warnings) == 0 })
	restartAll()
	intact()

	for _, n := range h.nodes {
		n.put("secret", "another secret, which is just as long")
		must(t, n.drover.Keeper.Signal(syscall.SIGHUP))
		n.awaitWarning("config-refused", n)
	}
	for _, w := range n1.status().Warnings {
		if w.Code.String() == "config-refused" {
			n1.Run("sh", "-c", strings.Split(w.Message, "`")[1]) // the hosts share a file system
		}
	}
	for _, n := range h.nodes {
		must(t, n.drover.Keeper.Signal(syscall.SIGHUP))
	}
	n1.awaitStatus("a rotation", func(s api.Status) bool { return warned(s, "secret-rotation", nil) && !warned(s, "config-refused", nil) })
	restartAll()
	intact()

	for _, n := range h.nodes {
		n.put("secret", "a third secret, that no node has accepted")
		must(t, os.Remove(filepath.Join(n.Dir(), "secret.second")))
	}
	n1.put("drover.yaml", renamed+"# which must not win")
	restartAll()
	for _, n := range h.nodes {
		n.awaitWarning("config-locked", n)
	}
	for _, n := range h.nodes {
		n.put("secret.second", secret)
		must(t, n.drover.Keeper.Signal(syscall.SIGHUP))
	}
	n1.awaitStatus("the revision again", func(s api.Status) bool { return !warned(s, "config-locked", nil) })
	intact()
	if got := n1.status().Revision; got != 3 {
		t.Errorf("the cluster is at revision %d", got)
	}
}

func TestFilesThatAreBehindAreNotReadAgainAndAgain(t *testing.T) {
	h, _ := siteHerd(t)
	n1 := h.nodes[0]
	for _, n := range h.nodes {
		n.put("page.html", strings.Repeat("x", 1<<17))
	}
	h.start()
	h.awaitStore(3, 0)
	n1.cli("apply", "--base", n1.Dir(), h.file(h.render(withFiles+"# from elsewhere")))
	time.Sleep(aWhile)
	opened := watchOpens(t, filepath.Join(n1.Dir(), "page.html"))
	time.Sleep(2 * aWhile)
	if opened() {
		t.Error("a node at rest reads its files")
	}
}

// watchOpens returns what tells whether a file has been opened since.
func watchOpens(t *testing.T, path string) func() bool {
	fd, err := syscall.InotifyInit1(syscall.IN_NONBLOCK | syscall.IN_CLOEXEC)
	must(t, err)
	t.Cleanup(func() { syscall.Close(fd) })
	_, err = syscall.InotifyAddWatch(fd, path, syscall.IN_OPEN)
	must(t, err)
	return func() bool {
		n, _ := syscall.Read(fd, make([]byte, 4096)) // it fails if there is no event
		return n > 0
	}
}
