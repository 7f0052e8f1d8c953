package podlab

import (
	"crypto/rand"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// prefixVariable tells the copy that lab.Isolate starts how to name its cgroups.
const prefixVariable = "DROVER_LAB_CGROUPS"

// The janitor waits for the end of its input, and then removes the cgroups that
// begin with $0 in the folders that it is given.
const janitorScript = `read -r _
for parent; do
	find "$parent/$0"* -name freezer.state -exec sh -c 'echo THAWED >"$0"' {} \;
done
for parent; do
	for try in $(seq 60); do
		ls -d "$parent/$0"* || break
		find "$parent/$0"* -depth -type d -delete || sleep 1
	done
done`

var janitorStarting sync.Mutex

// StartJanitor sees to it that no cgroup is left behind, however this process ends.
// The kernel takes care of all else. It returns how the names of the cgroups begin.
//
// New calls it. A program that uses lab.Isolate must call it before that, as
// nothing outlives the isolated copy.
func StartJanitor() (string, error) {
	janitorStarting.Lock()
	defer janitorStarting.Unlock()
	if prefix := os.Getenv(prefixVariable); prefix != "" {
		return prefix, nil
	}
	parents, err := parentCgroups()
	if err != nil {
		return "", err
	}
	prefix := "drover-lab-" + rand.Text()[:8] + "-"
	janitor := exec.Command("sh", "-c", janitorScript, prefix)
	for _, c := range parents {
		janitor.Args = append(janitor.Args, c.dir)
	}
	// The end for writing is no os.File, so that only this process's end closes it.
	var pipe [2]int
	if err := syscall.Pipe2(pipe[:], syscall.O_CLOEXEC); err != nil {
		return "", err
	}
	input := os.NewFile(uintptr(pipe[0]), "janitor")
	defer input.Close()
	janitor.Stdin = input
	janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := janitor.Start(); err != nil {
		return "", err
	}
	return prefix, os.Setenv(prefixVariable, prefix)
}
