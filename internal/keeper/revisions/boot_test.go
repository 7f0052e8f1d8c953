package revisions

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"drover/internal/config"
	"drover/internal/disk"
)

func TestBoot(t *testing.T) {
	const newer = firstMain + "# revision 2\n"
	other := strings.Repeat("b", 32)
	for name, want := range map[string]struct{ file, content, runs string }{
		"nothing has changed": {"unused", "", newer},
		"an edit":             {mainFile, firstMain + "# edited", newer},
		"a broken edit":       {mainFile, "nodes: [", newer},
		"a second secret":     {"secret.second", other, newer},
		"a damaged cache":     {"data/" + cacheFile, "{", firstMain},
		"another secret":      {"secret", other, firstMain},
		"a newer cache":       {"data/" + cacheFile, `{"format": 2}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			c, n1, n2, _ := three(t)
			n1.write(mainFile, newer)
			n1.hangUp()
			n2.stop()
			n2.write(want.file, want.content)
			origin, err := Boot(n2.place(), c.now())
			if string(origin.Bundle.Main) != want.runs || errors.Is(err, disk.ErrNewer) != (want.runs == "") {
				t.Fatalf("it starts on %q: %v", origin.Bundle.Main, err)
			}
			if err == nil {
				n2.start()
				c.has(mainFile, newer)
			}
		})
	}
}

func TestAStartUnderAnotherSecretLosesNothing(t *testing.T) {
	c, n1, n2, n3 := three(t)
	n1.add(mainFile, "# revision 2")
	n1.hangUp()
	n1.stop()
	n3.stop()
	c.quorum = false
	n2.write("secret", strings.Repeat("b", 32))
	n2.start()
	n2.warns("config-locked")
	n2.write("secret", secret)
	n2.start()
	c.allRun(c.head().Digest())
}

func TestTheAdviceOnAReplacedSecretBeginsARotation(t *testing.T) {
	c, n1, _, _ := three(t)
	next := strings.Repeat("b", 32)
	n1.write("secret", next)
	n1.hangUp()
	advice := strings.Split(n1.Warnings()[0].Message, "`")[1]
	c.must(exec.Command("sh", "-c", advice).Run())
	n1.hangUp()
	n1.warns()
	if got := n1.Origin().Secrets; !sameSecrets(got, [][]byte{[]byte(secret), []byte(next)}) {
		t.Errorf("it has the secrets %q", got)
	}
	if n1.read("data/"+rescuedSecret) != "" {
		t.Error("a copy of the secret is left in the data folder")
	}
}

// forget makes the cluster's revisions and caches what they are without ledgers and memories.
func (c *cluster) forget() {
	for i, stored := range c.stored {
		bundle, err := unpack(stored.Content)
		c.must(err)
		bundle.Ledger = config.Ledger{}
		c.stored[i].Content = pack(bundle)
	}
	for _, n := range c.live() {
		o := n.Origin()
		n.stop()
		o.Bundle.Ledger = config.Ledger{}
		data, err := json.Marshal(cache{Format: 1, State: o.state, SecretFile: o.secretFile, Bundle: cacheKeys(o.Secrets)[0].Seal(pack(o.Bundle))})
		c.must(err)
		c.must(os.WriteFile(filepath.Join(n.place().DataDir, cacheFile), data, 0o600))
	}
}

func TestWhatWasStoredWithoutALedgerIsJudgedAlike(t *testing.T) {
	c, n1, n2, _ := three(t)
	n1.add("a.html", "newer")
	n1.hangUp()
	c.forget()
	n1.add("b.html", "edited while down")
	for _, n := range c.nodes {
		n.start()
	}
	c.has("a.html", "a\nnewer\n")
	c.has("b.html", n1.read("b.html"))

	c.forget()
	for _, n := range c.nodes {
		n.start()
	}
	n2.add(mainFile, "# an edit")
	n2.applies(n2.folder)
	c.has("a.html", "a\nnewer\n")
	c.has(mainFile, n2.read(mainFile))
}
