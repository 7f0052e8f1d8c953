package e2e

import (
	"bytes"
	"encoding/base64"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

// second is oneAddress with one more balancer.
func second(port string) string {
	return oneAddress + `  extra: {listen: "front:` + port + `", backends: ["$WEB"]}`
}

// runs fails the test unless each node runs this config right now.
func (h *herd) runs(config string, nodes ...*node) {
	h.t.Helper()
	for _, n := range nodes {
		if got := n.cli("config"); got != h.render(config) {
			h.t.Fatalf("%s runs:\n%s\nwant:\n%s", n.Name, got, h.render(config))
		}
	}
}

func TestPlanApplyAndRollback(t *testing.T) {
	h := stored(t, plan{config: oneAddress})
	h.settle()
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	unnoticed := h.calm()
	const marker = "stands for a private key"
	next := second("81") + " # " + marker
	file := h.file(h.render(next))

	says(t, n2.cli("plan", file), "+  extra:", "balancer extra: starts listening on 198.51.100.100:81")
	says(t, n2.cli("apply", "--if-revision", "1", file), "made revision 2")
	h.runs(next, h.nodes...)
	if _, err := h.fromTo(h.client, front, 81).Get(); err != nil {
		t.Errorf("apply returned before the port was served: %v", err)
	}
	says(t, n3.cli("apply", "--if-revision", "1", file), "unchanged")
	says(t, n3.refuses("apply", "--if-revision", "1", h.file(h.render(second("82")))), "stale")
	says(t, n3.refuses("apply", h.file(h.render(oneAddress+"port: 7700"))), "`port`")
	says(t, n3.refuses("apply", h.file(h.render("addresses: {front: nonsense}"))), "next.yaml:5")
	noFileHolds(t, n1.drover.DataDir(), marker)

	says(t, n1.cli("rollback"), "made revision 3")
	h.runs(oneAddress, h.nodes...)
	says(t, n1.cli("config", "--history"), "rollback to 1")
	says(t, n1.cli("config", "2"), marker)
	n1.awaitStatus("no warning", func(s api.Status) bool { return len(s.Warnings) == 0 })

	n3.Listen("tcp", ":83")
	occupied := h.file(h.render(oneAddress + `  extra: {listen: "127.0.0.1:83", backends: ["$WEB"]}`))
	says(t, n1.refuses("apply", occupied), "nothing was changed: on n3: cannot listen")
	h.runs(oneAddress, h.nodes...)
	says(t, n1.refuses("apply", "--force", occupied), "n3 does not run it: cannot listen")
	unnoticed()
}

// noFileHolds looks for text, also as JSON would encode it among bytes.
func noFileHolds(t *testing.T, dir, text string) {
	t.Helper()
	forms := []string{text}
	for shift := range 3 {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(text[shift:shift+18])))
	}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			data, _ := os.ReadFile(path) // a temporary file may be gone
			if slices.ContainsFunc(forms, func(form string) bool { return bytes.Contains(data, []byte(form)) }) {
				t.Errorf("%s holds %q in the clear", path, text)
			}
		}
		return nil
	}))
}

func TestOldFilesRollNothingBack(t *testing.T) {
	h := stored(t, plan{config: oneAddress})
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	atRevision := func(number int64, config string) {
		t.Helper()
		n1.awaitStatus("the next revision", func(s api.Status) bool { return s.Revision >= number })
		if got := h.awaitStore(3, 0).Revision; got != number {
			t.Fatalf("the cluster is at revision %d, want %d", got, number)
		}
		h.runs(config, h.nodes...)
	}

	h.reload(second("81"))
	atRevision(2, second("81"))
	n1.cli("apply", h.file(h.render(second("82"))))

	must(t, n2.drover.Keeper.Signal(syscall.SIGHUP))
	labtest.Eventually(t, "the reload", func() bool { return strings.Contains(n2.log(), "the config is unchanged") })
	n1.cli("upgrade")
	n3.wipe()
	n3.start()
	atRevision(3, second("82"))

	// An edit counts at a start, unless the file was behind or the cluster has moved on meanwhile.
	n2.stop()
	must(t, n2.drover.Configure(h.render(second("81")+" # a comment")))
	n2.start()
	n1.awaitWarning("config-drift", n2)
	atRevision(3, second("82"))
	n2.cli("config", "--write", n2.Dir())
	n2.stop()
	must(t, n2.drover.Configure(h.render(second("83"))))
	n2.start()
	atRevision(4, second("83"))
	n2.stop()
	must(t, n2.drover.Configure(h.render(second("84"))))
	n1.cli("apply", h.file(h.render(second("85"))))
	n2.start()
	atRevision(5, second("85"))
	n1.awaitWarning("config-drift", n2)

	// One node alone starts on the revision, even if its file is broken.
	n3.cli("config", "--write", n3.Dir())
	for _, n := range h.nodes {
		n.stop()
	}
	must(t, n3.drover.Configure("not a config"))
	n3.start()
	h.served(h.fromTo(h.client, front, 85))
	n3.awaitWarning("config-refused", n3)
}

func TestTheSurvivorOfAPairCanBeChangedAndRecovered(t *testing.T) {
	h := stored(t, plan{config: oneAddress, size: 2})
	status := h.awaitStore(1, 1)
	voter, learner := h.withRole(status, api.StoreVoter)[0], h.withRole(status, api.StoreLearner)[0]
	learner.awaitWarning("store-two-nodes", nil)
	store := h.outsider(voter.credentials(), learner)
	store.put("kept", "yes")
	learner.cli("apply", h.file(h.render(oneAddress+"# the learner has all before this")))

	voter.PowerOff()
	h.successor(voter)
	learner.awaitWarning("store-no-quorum", nil)
	says(t, learner.cli("status"), "changes are frozen")
	says(t, learner.refuses("apply", h.file(h.render(second("81")))), "apply --local")
	learner.cli("apply", "--local", h.file(h.render(second("81"))))
	h.served(h.fromTo(h.client, front, 81))
	learner.cli("config", "--write", learner.Dir())
	must(t, learner.drover.Reload(h.render(second("82"))))
	h.served(h.fromTo(h.client, front, 82))
	labtest.Eventually(t, "the reload to stay local", func() bool { return strings.Contains(learner.log(), "changes this node alone") })
	learner.awaitWarning("config-local", learner)

	learner.cli("store", "recover", "--yes")
	store.expect("kept", "yes")
	learner.awaitStatus("the change as a revision", func(s api.Status) bool { return s.Revision == 3 })
	h.runs(second("82"), learner)
	says(t, learner.cli("apply", h.file(h.render(second("83")))), "made revision 4")
	voter.PowerOn()
	voter.start()
	if got := h.awaitStore(1, 1).Store; got.Generation != 2 || got.Leader != learner.Name {
		t.Errorf("the store is %+v", got)
	}
	h.runs(second("83"), voter)
}
