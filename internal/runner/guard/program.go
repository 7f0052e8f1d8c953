package guard

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/runner/binfmt"
	"drover/internal/sandbox"
)

// program returns the path of the file to execute.
func (l *Launch) program() (string, error) { return l.find(l.Workload.Command) }

// find returns the path of a command's program. A path is looked for among the service's
// files, and then beside the config. A bare name is looked for in PATH, and then among the files.
func (l *Launch) find(command []string) (string, error) {
	if len(command) == 0 {
		return "", errors.New("the service has no command")
	}
	name := l.Expand(command[0])[0]
	own, _, isOwn := l.ownFile(name)
	isPath := strings.Contains(name, "/")
	if isPath {
		name = l.path(command[0])
	}
	path, err := l.lookPath(name)
	// An older guard has made only scripts executable, and runs the file beside the config.
	usable := !errors.Is(unix.Access(own, unix.X_OK), unix.EACCES)
	switch {
	case isOwn && (err != nil || isPath && usable):
		return own, nil //nolint:nilerr // the machine need not have it too
	case errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("the program %s is not in drover's PATH", name)
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("the program %s does not exist", name)
	case err != nil:
		return "", cannotRun(name, binfmt.Refusal(name, errors.Unwrap(err)))
	}
	return filepath.Abs(path)
}

func cannotRun(program string, cause error) error {
	return fmt.Errorf("the program %s cannot be run: %w", program, cause)
}

// ownFile finds a path among the service's files, which need not have been written yet.
func (l *Launch) ownFile(name string) (path string, content []byte, ok bool) {
	name = strings.TrimPrefix(filepath.Clean(name), l.filesDir()+"/")
	content, ok = l.Workload.Files[name]
	return filepath.Join(l.filesDir(), name), content, ok
}

// Runnable says why this machine cannot run a process, as far as that can be
// told without trying.
func (l *Launch) Runnable() error {
	w := l.Workload
	user, err := l.availableUser()
	if err != nil {
		return err
	}
	if w.Dir != "" && !strings.Contains(w.Dir, "${") {
		if err := checkWorkDir(l.workDir()); err != nil {
			return err
		}
	}
	if len(w.Command) > 0 && strings.Contains(strings.TrimPrefix(w.Command[0], "${"+config.EnvFiles+"}"), "${") {
		return nil // each replica has its own
	}
	path, err := l.program()
	if err != nil {
		return err
	}
	if _, content, isOwn := l.ownFile(path); isOwn {
		return l.ownRunnable(content)
	}
	if w.Sandboxed() {
		if needs := l.bareView(user).Denies(sandbox.Run, path); len(needs) > 0 {
			return advise(needs[0])
		}
	} else if a, err := findAccount(w.User); err == nil && !a.mayRun(path) {
		return cannotRun(path, fmt.Errorf("the user %s may not reach or execute it", a.name))
	}
	if err := l.machine().CheckFile(path); err != nil {
		return cannotRun(path, err)
	}
	return nil
}

func (l *Launch) ownRunnable(content []byte) error {
	name := l.Workload.Command[0]
	if binfmt.NoExec(l.Folders.Root) {
		return cannotRun(name, fmt.Errorf("its files lie in %s, which is mounted noexec", l.Folders.Root))
	}
	if err := l.machine().Check(name, bytes.NewReader(content)); err != nil {
		return cannotRun(name, err)
	}
	return nil
}

func (l *Launch) machine() binfmt.Machine {
	w := l.Workload
	path := cmp.Or(w.SecretEnv["PATH"], w.Env["PATH"], searchPath())
	if strings.Contains(path, "${") {
		return binfmt.Machine{} // each replica has its own
	}
	return binfmt.Machine{Path: path}
}

// mayRun asks the kernel, so that groups and access lists count.
func (a account) mayRun(path string) (may bool) {
	if a.credential == nil {
		return true
	}
	var groups []int
	for _, group := range a.credential.Groups {
		groups = append(groups, int(group))
	}
	sandbox.OnOwnThread(func() { // these calls change one thread
		err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(int(a.credential.Gid)), unix.Setfsuid(int(a.credential.Uid)))
		may = err != nil || !errors.Is(unix.Faccessat2(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS), unix.EACCES)
	})
	return may
}
