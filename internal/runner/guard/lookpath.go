package guard

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"drover/internal/runner/mention"
	"drover/internal/sandbox"
)

// lookPath is exec.LookPath for the replica. Root's PATH may begin with shims, as
// pyenv's in /root, that only run what a sandbox denies. Such a one gives way to
// the program that a shell in the sandbox would find.
func (l *Launch) lookPath(name string) (string, error) {
	first, err := exec.LookPath(name)
	if err != nil || strings.Contains(name, "/") || !l.Workload.Sandboxed() {
		return first, err
	}
	script := readScript(first)
	if script == nil {
		return first, nil
	}
	user, err := l.users().Find(l.Service)
	if err != nil {
		return first, nil //nolint:nilerr // availableUser reports it
	}
	view := sandbox.View{User: user, Shown: []string{l.workDir()}}
	denied := func(path string) bool { return filepath.IsAbs(path) && len(view.Denies(sandbox.Run, path)) > 0 }
	var named mention.Mentions
	addFile(&named, first, script)
	if !denied(first) || !slices.ContainsFunc(named.Programs, denied) {
		return first, nil
	}
	for _, dir := range filepath.SplitList(searchPath()) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(path) && !denied(path) {
			return path, nil
		}
	}
	return first, nil
}
