package podlab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// A setting is one of the kernel's that no namespace separates.
type setting struct{ path, value string }

// readSettings reads those that the kubelet and kube-proxy like to write.
func readSettings() []setting {
	var settings []setting
	for _, path := range []string{
		"/proc/sys/vm/overcommit_memory",
		"/proc/sys/vm/panic_on_oom",
		"/proc/sys/kernel/panic",
		"/proc/sys/kernel/panic_on_oops",
		"/proc/sys/kernel/keys/root_maxkeys",
		"/proc/sys/kernel/keys/root_maxbytes",
		"/proc/sys/net/netfilter/nf_conntrack_max",
		"/sys/module/nf_conntrack/parameters/hashsize",
	} {
		value, err := os.ReadFile(path)
		if err == nil { // some come with a module
			settings = append(settings, setting{path, string(value)})
		}
	}
	return settings
}

func checkSettings(before []setting) error {
	var errs []error
	for _, s := range before {
		now, err := os.ReadFile(s.path)
		if err == nil && string(now) != s.value {
			err = fmt.Errorf("this machine's %s has changed from %s to %s", s.path, strings.TrimSpace(s.value), strings.TrimSpace(string(now)))
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// shieldSettings leaves only the network's settings writable. The kubelet does not
// start unless it can write its own, so plain files stand in for them.
func shieldSettings() error {
	err := errors.Join(bind("/proc/sys", "/proc/sys"), bind("/proc/sys/net", "/proc/sys/net"))
	if err != nil {
		return err
	}
	if err := setMount("/proc/sys", 0, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return err
	}
	for _, s := range readSettings() {
		standIn := filepath.Join("/run", "kernel-"+filepath.Base(s.path))
		if err := os.WriteFile(standIn, []byte(s.value), 0o644); err != nil {
			return err
		}
		if err := bind(standIn, s.path); err != nil {
			return err
		}
	}
	return nil
}
