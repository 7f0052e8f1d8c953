package control

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/disk"
	"drover/internal/store/revision"
)

func TestBoot(t *testing.T) {
	const own = "cluster: lab\nnodes: 3\nsecret_file: secret\n"
	const cluster, edited = own + "# revision 2", own + "# edited"
	for name, c := range map[string]struct {
		file, content string // written while the node was down
		runs          string
		pending       bool
	}{
		"nothing has changed": {runs: cluster},
		"an edit":             {"drover.yaml", edited, edited, true},
		"a broken edit":       {"drover.yaml", "nodes: [", cluster, false},
		"a second secret":     {"secret.second", strings.Repeat("b", 32), cluster, false},
		"a damaged cache":     {cacheFile, "{", own, true},
		"another secret":      {"secret", strings.Repeat("b", 32), own, false},
		"a newer cache":       {cacheFile, `{"format": 2}`, "", false},
	} {
		dir := t.TempDir()
		write := func(name, content string) error {
			return os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)
		}
		path := filepath.Join(dir, "drover.yaml")
		err := errors.Join(write("drover.yaml", own), write("secret", strings.Repeat("a", 32)))
		before, bootErr := Boot(path, dir)
		if err := errors.Join(err, bootErr); err != nil {
			t.Fatal(err)
		}
		before.Bundle = config.Bundle{Main: []byte(cluster)}
		before.state = revision.State{Seen: before.state.Seen, Cluster: api.Revision{Number: 2, Digest: before.Bundle.Digest()}}
		if err = before.save(dir); c.file != "" {
			err = errors.Join(err, write(c.file, c.content))
		}
		if err != nil {
			t.Fatal(err)
		}

		after, err := Boot(path, dir)
		if string(after.Bundle.Main) != c.runs || after.state.Pending != c.pending || errors.Is(err, disk.ErrNewer) != (c.runs == "") {
			t.Errorf("%s: starts on %q in the state %+v: %v", name, after.Bundle.Main, after.state, err)
		}
		// Only an edit may ever replace the cluster's revision.
		if _, action := after.state.Heard(before.state.Cluster, after.digest, true); (action == revision.Propose) != (c.runs == edited) {
			t.Errorf("%s: the action is %v", name, action)
		}
	}
}
