package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
)

// previousVariable carries the previous release's path to the isolated tests.
const previousVariable = "DROVER_PREVIOUS"

// findPrevious builds the previous release unless .tools has it. That may need
// the network, so it comes before isolation. On a failure the script says why,
// and only the tests that need the release are lost.
func findPrevious() error {
	if lab.Isolated() {
		return nil
	}
	script := exec.Command("../scripts/previous")
	script.Stderr = os.Stderr
	path, _ := script.Output()
	return os.Setenv(previousVariable, strings.TrimSpace(string(path)))
}

// previousBinary is the last release of drover.
func previousBinary(t *testing.T) string {
	t.Helper()
	path := os.Getenv(previousVariable)
	if path == "" {
		labtest.Unavailable(t, "the previous release could not be built; run scripts/previous")
	}
	return path
}

// installPrevious makes start and cli use the node's own copy of the last release.
func (n *node) installPrevious() {
	n.t.Helper()
	n.replaceBinary(previousBinary(n.t))
	n.drover.Binary = n.installed()
}

// upgrade takes a running node from the last release to the binary under test.
func (n *node) upgrade() {
	n.t.Helper()
	n.replaceBinary(binary())
	n.cli("upgrade")
	if !n.runsInstalled(n.drover.Keeper.PID()) {
		n.t.Fatalf("%s does not run the new binary", n.Name)
	}
}
