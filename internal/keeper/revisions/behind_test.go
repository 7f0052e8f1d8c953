package revisions

import (
	"context"
	"os"
	"strings"
	"testing"

	"drover/internal/api"
)

func TestARenewalCountsThoughItsKeyComesLater(t *testing.T) {
	c, n1, n2, _ := three(t)
	renew := func(n *node) {
		identity := authority.Issue(n.name)
		n.write("site.crt", string(identity.CertPEM()))
		c.settle()
		n.write("site.key", strings.TrimPrefix(string(identity.PEM()), string(identity.CertPEM())))
	}
	renew(n1)
	n1.write(mainFile, strings.Replace(firstMain, "cert: site.pem", "cert: site.crt, key: site.key", 1))
	n1.hangUp()
	for _, n := range []*node{n2, n1} {
		renew(n)
		c.has("site.crt", n.read("site.crt"))
		c.has("site.key", n.read("site.key"))
		n.warns()
	}
}

func TestApplyRemovesNoCertificateThatTheNodesFolderNeverHad(t *testing.T) {
	c, n1, n2, _ := three(t)
	add := func(n *node, name string) {
		n.write(name, string(authority.Issue("any").PEM()))
		c.must(os.Chtimes(n.at("certs"), c.clock, c.now()))
	}
	add(n1, "certs/a.pem")
	n1.write(mainFile, strings.Replace(firstMain, "cert: site.pem", "certificates: [certs]", 1))
	n1.hangUp()
	n2.sync(n2.folder)
	add(n1, "certs/b.pem")
	n1.applies(n1.folder)

	add(n2, "certs/a.pem")
	c.settle()
	n2.applies(n2.folder)
	c.has("certs/b.pem", n1.read("certs/b.pem"))
	add(n2, "certs/c.pem")
	n2.applies(n2.folder)
	c.has("certs/b.pem", n1.read("certs/b.pem"))
	c.has("certs/c.pem", n2.read("certs/c.pem"))

	c.must(os.Remove(n2.at("certs/c.pem")))
	n2.applies(n2.folder)
	c.has("certs/c.pem", "")
}

func TestFilesThatReachedAStoppedNodeAndWereReplacedAreOnlyBehind(t *testing.T) {
	c, n1, n2, _ := three(t)
	n2.stop()
	for _, n := range []*node{n1, n2} {
		n.add("a.html", "mistake")
		n.add("b.html", "second")
	}
	n1.applies(n1.folder)
	_, err := n1.Rollback(context.Background(), api.RevisionRequest{})
	c.must(err)
	n1.add("b.html", "third")
	n1.applies(n1.folder)

	n2.start()
	c.has("a.html", "a\n")
	n2.warns()
	n2.add(mainFile, "# an edit")
	n2.applies(n2.folder)
	c.has("a.html", "a\n")
	c.has("b.html", n1.read("b.html"))
}

func TestAnOldCopyThatReachesABlankNodeLateIsOnlyBehind(t *testing.T) {
	c, n1, _, n3 := three(t)
	n1.add("a.html", "new")
	n1.applies(n1.folder)
	for _, reloads := range []bool{false, true} {
		n3.stop()
		n3.folder = c.newFolder("n3", map[string][]byte{mainFile: c.head().Main})
		n3.start()
		for name, content := range c.first {
			if name != mainFile {
				n3.write(name, string(content))
			}
		}
		if reloads {
			n3.hangUp()
		}
		n3.add(mainFile, "# an edit")
		n3.applies(n3.folder)
		c.has("a.html", "a\nnew\n")
		n3.warns()
	}
}

func TestAReloadReadsTheFileThatAnEditedZoneIncludes(t *testing.T) {
	c, n1, _, _ := three(t)
	n1.write("shop.zone", "a 60 A 192.0.2.1\n")
	n1.add(mainFile, "dns: {listen: 'front:53', zones: {shop.example: {file: shop.zone}}}")
	n1.hangUp()
	n1.write("more.zone", "b 60 A 192.0.2.2\n")
	n1.add("shop.zone", "$INCLUDE more.zone")
	n1.hangUp()
	c.has("more.zone", n1.read("more.zone"))
}

func TestAChangeWithoutAQuorumToAFileThatWasDroppedIsAConflict(t *testing.T) {
	c, n1, n2, n3 := three(t)
	c.quorum = false
	n3.add("a.html", "urgent")
	n3.hangUp()
	n3.stop()
	c.quorum = true
	n1.write("renamed.html", n1.read("a.html"))
	n1.write(mainFile, strings.Replace(firstMain, "a.html", "renamed.html", 1))
	n2.applies(n1.folder)
	n3.start()
	n3.warns("config-conflict")
}

func TestTheAdviceThatEndsATrialChangesNothingElse(t *testing.T) {
	c, n1, n2, _ := three(t)
	n1.add(mainFile, "# newer")
	n1.hangUp()
	n2.add(mainFile, "# trial")
	n2.applies(n2.folder, local)
	running, _ := n2.Running()
	for _, advice := range []string{running.Error, n2.Warnings()[0].Message} {
		if !strings.Contains(advice, "`drover rollback 2`") {
			t.Errorf("it advises: %s", advice)
		}
	}
	_, err := n2.Rollback(context.Background(), api.RevisionRequest{Number: 2})
	c.must(err)
	c.has(mainFile, n1.read(mainFile))
	n2.warns()
}

func TestAWrongSecretThatIsPutRightNeedsNoRotation(t *testing.T) {
	c, n1, _, _ := three(t)
	c.quorum, c.nodes = false, c.nodes[:1]
	n1.write("secret", "a wrong secret, which is just as long as the other")
	n1.start()
	n1.write("secret", secret)
	n1.hangUp()
	if advice := n1.Warnings(); len(advice) != 2 || !strings.Contains(advice[1].Message, "restart this node") {
		t.Errorf("it advises %v", advice)
	}
	n1.start()
	n1.warns()
}
