package podlab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const cgroupRoot = "/sys/fs/cgroup"

// A cgroup is a folder in one hierarchy.
type cgroup struct {
	controllers string // as in /proc/self/cgroup: "cpu,cpuacct", "name=systemd", or "" on v2
	dir         string
}

// cgroups are one in each hierarchy.
type cgroups []cgroup

// mountPoint is where the cgroup's hierarchy is mounted, here and on a machine.
func (c cgroup) mountPoint() string {
	return filepath.Join(cgroupRoot, strings.TrimPrefix(c.controllers, "name="))
}

// parentCgroups are those that machines' cgroups are made in. On v1 they are this
// process's own, so its limits hold for the machines. On v2 a cgroup with
// processes passes no controllers on, so it is the one above.
func parentCgroups() (cgroups, error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	_, err = os.Stat(filepath.Join(cgroupRoot, "cgroup.controllers"))
	v2 := err == nil
	var parents cgroups
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		c, path := cgroup{controllers: fields[1]}, fields[2]
		if v2 != (c.controllers == "") {
			continue
		}
		if v2 {
			path = filepath.Dir(path)
		}
		c.dir = filepath.Join(c.mountPoint(), path)
		if _, err := os.Stat(c.dir); err == nil { // a hierarchy need not be mounted
			parents = append(parents, c)
		}
	}
	return parents, nil
}

// newCgroups makes the cgroups for one boot of a machine.
func newCgroups() (cgroups, error) {
	prefix, err := StartJanitor()
	if err != nil {
		return nil, err
	}
	parents, err := parentCgroups()
	if err != nil {
		return nil, err
	}
	return parents.add(prefix + rand.Text()[:8])
}

// add makes a child of each.
func (cs cgroups) add(name string) (cgroups, error) {
	var children cgroups
	var errs []error
	for _, c := range cs {
		child := cgroup{c.controllers, filepath.Join(c.dir, name)}
		children = append(children, child)
		errs = append(errs, os.Mkdir(child.dir, 0o755))
		if c.controllers == "cpuset" { // it starts with no CPU and no memory
			errs = append(errs, copyValue(c.dir+"/cpuset.cpus", child.dir+"/cpuset.cpus"), copyValue(c.dir+"/cpuset.mems", child.dir+"/cpuset.mems"))
		}
	}
	return children, errors.Join(errs...)
}

func copyValue(from, to string) error {
	value, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, value, 0)
}

func (cs cgroups) v2() bool { return len(cs) == 1 && cs[0].controllers == "" }

func (cs cgroups) join(pid int) error {
	for _, c := range cs {
		if err := os.WriteFile(filepath.Join(c.dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0); err != nil {
			return err
		}
	}
	return nil
}

// delegate frees the controllers for the kubelet's cgroups, and returns where the
// machine's other processes go. On v2 those, the first among them, must leave the top.
func (cs cgroups) delegate(first int) (cgroups, error) {
	if !cs.v2() {
		return cs, nil
	}
	leaf, err := cs.add("init")
	if err != nil {
		return nil, err
	}
	if err := leaf.join(first); err != nil {
		return nil, err
	}
	available, err := os.ReadFile(filepath.Join(cs[0].dir, "cgroup.controllers"))
	if err != nil {
		return nil, err
	}
	enable := "+" + strings.Join(strings.Fields(string(available)), " +")
	return leaf, os.WriteFile(filepath.Join(cs[0].dir, "cgroup.subtree_control"), []byte(enable), 0)
}

// mountScript mounts the hierarchies. A machine's process runs it, and so gets the machine's cgroups as their tops.
func (cs cgroups) mountScript() string {
	if cs.v2() {
		return "mount -t cgroup2 cgroup2 " + cgroupRoot
	}
	script := "mount -t tmpfs tmpfs " + cgroupRoot
	for _, c := range cs {
		options := c.controllers
		if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		script += fmt.Sprintf(" && mkdir %[1]s && mount -t cgroup -o %[2]s cgroup %[1]s", c.mountPoint(), options)
	}
	return script
}

// remove deletes the cgroups and all below them, once their processes have been killed.
func (cs cgroups) remove() error {
	return Await(context.Background(), "a machine's cgroups to empty", func() error {
		var errs []error
		for _, c := range cs {
			for _, dir := range slices.Backward(c.tree()) {
				if c.controllers == "freezer" { // a frozen process does not die
					errs = append(errs, os.WriteFile(filepath.Join(dir, "freezer.state"), []byte("THAWED"), 0))
				}
				errs = append(errs, os.Remove(dir))
			}
		}
		return errors.Join(errs...)
	})
}

// tree lists the cgroup and those below it, parents first.
func (c cgroup) tree() []string {
	var dirs []string
	_ = filepath.WalkDir(c.dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}
