package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

// database notes what it finds at each start, and like a real one fills an empty folder at once.
const database = `
services:
  db:
    replicas: %d
    data: true
    user: root
    replace_after: 1s
    command:
      - sh
      - -c
      - cd ${DATA_DIR}; [ -e rows ] || echo EMPTY >rows; echo ${NAME} ${NODE} $(cat rows) >>$DIR/starts; exec sleep 3600
`

func (n *node) dataFolder(index int) string {
	return filepath.Join(n.drover.DataDir(), "replica-data/db", strconv.Itoa(index))
}

func (n *node) restoreRows(index int, rows string) {
	n.t.Helper()
	must(n.t, os.MkdirAll(n.dataFolder(index), 0o700))
	must(n.t, os.WriteFile(filepath.Join(n.dataFolder(index), "rows"), []byte(rows), 0o600))
}

// awaitStarts waits for these starts of the database, fails at any other, and forgets them.
func (h *herd) awaitStarts(want ...string) {
	h.t.Helper()
	path := filepath.Join(h.Dir(), "starts")
	labtest.Eventually(h.t, fmt.Sprintf("the starts %q", want), func() bool {
		text, _ := os.ReadFile(path) // it is missing at first
		missing := slices.Clone(want)
		for line := range strings.Lines(string(text)) {
			start := strings.TrimSpace(line)
			if !slices.Contains(want, start) {
				h.t.Fatalf("the starts are %q, want %q", text, want)
			}
			missing = slices.DeleteFunc(missing, func(w string) bool { return w == start })
		}
		return len(missing) == 0
	})
	must(h.t, os.Remove(path))
}

func TestRestoredDataIsFoundWithAndWithoutASnapshot(t *testing.T) {
	h := prepare(t, plan{config: fmt.Sprintf(database, 2)})
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	n3.restoreRows(0, "first")
	n1.restoreRows(2, "second")
	h.start()
	h.awaitStarts("db-0 n3 first", "db-2 n1 second")
	h.awaitStore(3, 0)
	snapshot := filepath.Join(h.Dir(), "snapshot.db")
	n1.cli("store", "snapshot", snapshot)

	t.Log("all machines are lost, and the folders come back on others")
	for _, n := range h.nodes {
		n.wipe()
		must(t, n.drover.Configure(h.render("")))
	}
	n2.restoreRows(0, "first")
	n3.restoreRows(2, "second")
	h.start()
	h.awaitStore(3, 0)
	n1.cli("store", "restore", "--yes", snapshot)
	h.awaitStarts("db-0 n2 first", "db-2 n3 second")
	says(t, strings.Join(strings.Fields(n1.cli("data")), " "), "db-0 n2 data home db-2 n3 data home")
}

func TestAnOperatorChoosesBetweenFoldersAndAReplicaFollowsAMovedOne(t *testing.T) {
	h := prepare(t, plan{config: fmt.Sprintf(database, 1)})
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	must(t, os.MkdirAll(filepath.Join(n1.dataFolder(0), "lost+found"), 0o700))
	n2.restoreRows(0, "older")
	n3.restoreRows(0, "newer")
	h.start()
	h.awaitStore(3, 0)
	n1.awaitWarning("data-disputed", nil)
	says(t, n1.cli("status"), "n2, n3: each has data for it; choose with `drover data use db-0 NODE`")
	says(t, n1.refuses("data", "use", "db-0", "n3"), "--yes")
	says(t, n1.refuses("data", "use", "db-0", "n9", "--yes"), "n1, n2, n3")
	says(t, n1.cli("data", "use", "db-0", "n3", "--yes"), "its files on n2 stay")
	h.awaitStarts("db-0 n3 newer")
	n1.awaitStatus("no dispute", func(s api.Status) bool { return !warned(s, "data-disputed", nil) })

	t.Log("the folder is moved while its home is off")
	labtest.Eventually(t, "n3 to know that it had data", func() bool {
		records, _ := os.ReadFile(filepath.Join(n3.drover.DataDir(), "records.json")) // it is being replaced now and then
		return strings.Contains(string(records), `"filled"`)
	})
	n3.PowerOff()
	must(t, os.RemoveAll(n3.dataFolder(0)))
	n1.restoreRows(0, "moved")
	n3.PowerOn()
	n3.start()
	h.awaitStarts("db-0 n1 moved")
}
