package revisions

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/config"
)

const mainFile = config.MainFile

func three(t *testing.T) (c *cluster, n1, n2, n3 *node) {
	t.Parallel()
	c = newCluster(t, t.TempDir())
	return c, c.nodes[0], c.nodes[1], c.nodes[2]
}

// applies fails the test unless the apply succeeds, and returns its notes.
func (n *node) applies(from folder, flags ...func(*api.ApplyRequest)) string {
	n.t.Helper()
	applied, err := n.apply(from, flags...)
	n.must(err)
	return strings.Join(applied.Notes, "\n")
}

func (n *node) refusesApply(from folder, words ...string) {
	n.t.Helper()
	before := n.head().Digest()
	_, err := n.apply(from)
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			n.t.Fatalf("apply says %v; want a refusal with %q", err, word)
		}
	}
	n.allRun(before)
}

func (c *cluster) allRun(digest string) {
	c.t.Helper()
	c.settle()
	for _, n := range c.live() {
		if n.runs.Digest() != digest || c.head().Digest() != digest {
			c.t.Fatalf("%s or the store has another config: %v", n.name, n.Warnings())
		}
	}
}

// has fails the test unless all nodes run the current revision, and a file of it has this content.
func (c *cluster) has(name, content string) {
	c.t.Helper()
	c.settle()
	c.allRun(c.head().Digest())
	if got := string(c.head().Unpack()[name]); got != content {
		c.t.Fatalf("%q has %q, want %q", name, got, content)
	}
}

func (n *node) warns(codes ...string) {
	n.t.Helper()
	if !slices.Equal(n.codes(), codes) {
		n.t.Fatalf("%s warns of %v, want %v", n.name, n.Warnings(), codes)
	}
}

func TestAnEditCountsOnlyOnACurrentFile(t *testing.T) {
	c, n1, n2, _ := three(t)
	n1.add(mainFile, "# one")
	n1.hangUp()
	n2.warns() // for being behind

	n2.add(mainFile, "# two")
	n2.add("a.html", "two")
	n2.hangUp()
	c.has(mainFile, firstMain+"# one\n")
	c.has("a.html", "a\ntwo\n")
	n2.warns("config-drift")
	n2.start()
	n2.warns("config-drift")

	n2.write(mainFile, firstMain)
	c.settle()
	n2.warns()

	n2.write(mainFile, firstMain+"# one\n") // as scp does, which tells no node
	c.settle()
	n2.add(mainFile, "# two")
	n2.start()
	c.has(mainFile, firstMain+"# one\n# two\n")
}

func TestAnInvalidEditCanBeCorrected(t *testing.T) {
	c, n1, _, _ := three(t)
	n1.add(mainFile, "nonsense: [")
	n1.hangUp()
	n1.warns("config-refused")
	n1.start()
	n1.warns("config-refused")
	n1.write(mainFile, firstMain)
	c.settle()
	n1.warns()
	n1.write(mainFile, firstMain+"# meant")
	n1.hangUp()
	c.has(mainFile, firstMain+"# meant")
	n1.warns()
}

func TestApplyLeavesOutUntouchedOldCopies(t *testing.T) {
	c, n1, n2, n3 := three(t)
	laptop := c.newFolder("laptop", c.first)
	n1.add("a.html", "new")
	n1.applies(n1.folder)

	for i, from := range []folder{n2.folder, laptop} {
		from.write(mainFile, firstMain+strings.Repeat("#\n", i+1))
		if notes := n2.applies(from); !strings.Contains(notes, from.at("a.html")) {
			t.Errorf("it does not name the old copy: %q", notes)
		}
		c.has(mainFile, from.read(mainFile))
		c.has("a.html", "a\nnew\n")
	}

	// A replacement's files are old, however lately they were copied.
	n3.stop()
	n3.folder = c.newFolder("n3", c.first)
	n3.start()
	n3.add(mainFile, "# replaced")
	n3.applies(n3.folder)
	c.has("a.html", "a\nnew\n")

	n3.applies(n3.folder, revert)
	c.has("a.html", "a\n")
}

func TestARevertWorks(t *testing.T) {
	c, n1, _, _ := three(t)
	laptop := c.newFolder("laptop", c.first)
	change := func() {
		laptop.write("a.html", "mistake")
		n1.applies(laptop)
		c.has("a.html", "mistake")
	}

	change()
	laptop.write("a.html", "a\n")
	laptop.add(mainFile, "# and a later commit")
	n1.applies(laptop)
	c.has("a.html", "a\n")

	change()
	n1.applies(c.newFolder("clone", c.first))
	c.has("a.html", "a\n")
	c.has(mainFile, firstMain)

	change()
	n1.applies(n1.folder) // the config file that is named counts, even an old one
	c.has(mainFile, firstMain)
	c.has("a.html", "mistake")

	n1.sync(n1.folder)
	n1.write("a.html", "a\n")
	n1.hangUp()
	c.has("a.html", "a\n")
}

func TestAFreshCopyOfOldFilesIsRefusedUnlessItIsAPlainRevert(t *testing.T) {
	c, n1, n2, _ := three(t)
	n1.add("a.html", "new")
	n1.applies(n1.folder)
	copied := c.newFolder("copy", c.first)
	copied.add(mainFile, "# an edit")
	n2.refusesApply(copied, copied.at("a.html"), "--revert")

	n1.write("site.pem", string(authority.Issue("renewed").PEM()))
	c.settle()
	files := c.head().Unpack()
	files["site.pem"] = c.first["site.pem"]
	n2.refusesApply(c.newFolder("clone", files), "site.pem")
}

func TestAHookThatAppliesARenewalKeepsTheNewerConfigFile(t *testing.T) {
	c, n1, n2, _ := three(t)
	n1.add(mainFile, "# newer")
	n1.applies(n1.folder)
	n2.write("site.pem", string(authority.Issue("renewed").PEM()))
	for range 2 {
		n2.applies(n2.folder)
		c.has("site.pem", n2.read("site.pem"))
		c.has(mainFile, firstMain+"# newer\n")
	}
}

func TestARenewalCountsFromAnyNodeAndTakesItsKeyAlong(t *testing.T) {
	c, n1, n2, n3 := three(t)
	issue := func(n *node, cert bool, key bool) {
		identity := authority.Issue(n.name)
		if cert {
			n.write("site.crt", string(identity.CertPEM()))
		}
		if key {
			n.write("site.key", strings.TrimPrefix(string(identity.PEM()), string(identity.CertPEM())))
		}
	}
	issue(n1, true, true)
	n1.write(mainFile, strings.Replace(firstMain, "cert: site.pem", "cert: site.crt, key: site.key", 1))
	n1.hangUp()
	old := n1.read("site.crt")
	for _, n := range []*node{n2, n3, n1} {
		issue(n, true, true)
		c.has("site.crt", n.read("site.crt"))
		c.has("site.key", n.read("site.key"))
		n.warns()
	}

	good := n1.read("site.crt")
	issue(n1, true, false)
	c.has("site.crt", good)
	if !slices.Contains(n1.events, "certificate-refused") {
		t.Errorf("a certificate without its key gave the events %v", n1.events)
	}
	n2.write("site.crt", old)
	c.has("site.crt", good)
}

func TestAFolderOfCertificatesChangesFileByFile(t *testing.T) {
	c, n1, n2, _ := three(t)
	pem := func() string { return string(authority.Issue("any").PEM()) }
	n1.write("certs/a.pem", pem())
	n1.write("certs/a.pem.ocsp", "not for drover")
	n1.write(mainFile, strings.Replace(firstMain, "cert: site.pem", "certificates: [certs]", 1))
	n1.hangUp()
	n2.sync(n2.folder)

	n1.write("certs/b.pem", pem())
	n1.hangUp()
	n2.write("certs/c.pem", pem())
	n2.hangUp()
	c.has("certs/b.pem", n1.read("certs/b.pem"))
	c.has("certs/c.pem", n2.read("certs/c.pem"))

	c.must(os.Remove(n1.at("certs/a.pem")))
	n1.hangUp()
	n2.hangUp()
	c.has("certs/a.pem", "")
	n2.add(mainFile, "# an edit")
	c.must(os.Chtimes(n2.at("certs"), c.clock, c.clock.AddDate(0, 0, -1))) // the folder has not been written since
	n2.applies(n2.folder)
	c.has("certs/a.pem", "")
	c.has("certs/b.pem", n1.read("certs/b.pem"))
}

func TestAScaleLastsUntilTheFilesCountChanges(t *testing.T) {
	c, n1, n2, _ := three(t)
	runs := func(want int) {
		t.Helper()
		c.settle()
		if got := n2.Origin().Config.Services[0].Replicas; got != want {
			t.Fatalf("it has %d replicas, want %d", got, want)
		}
	}
	_, err := n2.Scale(context.Background(), api.ScaleRequest{Service: "app", Replicas: 5})
	c.must(err)
	n1.applies(n1.folder)
	n1.add(mainFile, "# an edit")
	n1.hangUp()
	c.has(mainFile, n1.read(mainFile))
	runs(5)
	n1.write(mainFile, strings.Replace(firstMain, "replicas: 2", "replicas: 3", 1))
	n1.applies(n1.folder)
	runs(3)
}

func TestANodeWithoutExecReadsNoFileThatOnlyTheClusterNames(t *testing.T) {
	c, n1, n2, _ := three(t)
	private := c.newFolder("private", config.Files{"page": []byte("guessed")})
	origin, err := Boot(Place{Config: n2.at(mainFile), DataDir: n2.place().DataDir, Confined: true}, c.now())
	c.must(err)
	n2.resume(origin)
	n1.write(mainFile, strings.Replace(firstMain, "a.html", private.at("page"), 1))
	n1.applies(n1.folder)
	private.write("page", "private")
	n2.hangUp()
	c.has(private.at("page"), "guessed")
}

func TestARollbackKeepsARenewalUnlessThatIsAllItCouldUndo(t *testing.T) {
	c, n1, n2, _ := three(t)
	n1.add(mainFile, "# a mistake")
	n1.hangUp()
	n2.write("site.pem", string(authority.Issue("renewed").PEM()))
	c.settle()
	for _, want := range []string{n2.read("site.pem"), string(c.first["site.pem"])} {
		_, err := n1.Rollback(context.Background(), api.RevisionRequest{Number: 1})
		c.must(err)
		c.has(mainFile, firstMain)
		c.has("site.pem", want)
	}
}
