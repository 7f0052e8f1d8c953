package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"drover/internal/lab/labtest"
)

func TestWithNoTerminalNothingIsDestroyedWithoutYes(t *testing.T) {
	labtest.Need(t, "etcdctl")
	h := stored(t, plan{config: oneAddress})
	n1 := h.nodes[0]
	credentials, snapshot := n1.credentials(), filepath.Join(h.Dir(), "snapshot.db")
	store := h.outsider(credentials, n1)
	n1.cli("store", "snapshot", snapshot)
	store.put("k", "after the snapshot")
	others := filepath.Join(h.Dir(), "others")
	precious := filepath.Join(others, "client.key")
	must(t, os.Mkdir(others, 0o700))
	must(t, os.WriteFile(precious, []byte("precious"), 0o600))

	for effect, args := range map[string][]string{
		"is lost":         {"store", "restore", snapshot},
		"loses its place": {"forget", "n3"},
		"db-0 stops":      {"abandon", "db-0"},
		"locked out":      {"store", "credentials", filepath.Join(h.Dir(), "new"), "--revoke-others"},
		"not a snapshot":  {"store", "snapshot", precious},
		precious:          {"store", "credentials", others},
	} {
		said := n1.refuses(args...)
		says(t, said, effect)
		says(t, said, "--yes")
	}
	if got := h.awaitStore(3, 0).Store; got.Generation != 1 {
		t.Errorf("the store is %+v", got)
	}
	h.outsider(credentials, h.nodes[1]).expect("k", "after the snapshot")
	if data, _ := os.ReadFile(precious); string(data) != "precious" {
		t.Errorf("the file became %.20q", data)
	}

	// What a timer repeats needs no flag.
	n1.cli("store", "credentials", others, "--yes")
	n1.cli("store", "credentials", others)
	n1.cli("store", "snapshot", snapshot, "--plain")
	plain, err := os.ReadFile(snapshot)
	must(t, err)
	if !bytes.Contains(plain, []byte("after the snapshot")) {
		t.Error("the plain snapshot lacks the value")
	}
	restore := exec.Command("etcdctl", "snapshot", "restore", snapshot, "--data-dir", filepath.Join(h.Dir(), "etcd"))
	if out, err := restore.CombinedOutput(); err != nil {
		t.Errorf("etcd's own tool does not restore a plain snapshot: %v\n%s", err, out)
	}
	n1.cli("store", "snapshot", snapshot)
}
