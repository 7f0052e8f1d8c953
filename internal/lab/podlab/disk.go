package podlab

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A machine changes these folders of the real one in a layer of its own,
// and has those others to itself. Both outlast a loss of power.
var (
	layered = []string{"/etc", "/opt", "/usr"}
	private = []string{"/var/lib", "/var/log"}
)

const home = "/var/lib/root"

// The settings suit a real machine that is itself a container, with no right to lower OOM scores.
const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
  disable_hugetlb_controller = true
  restrict_oom_score_adj = true
  sandbox_image = "` + pauseImage + `"
`

// installed are the programs that a machine has in /usr/local/bin, beside drover.
var installed = []string{
	"containerd", "containerd-shim-runc-v2", "ctr", "runc",
	"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet", "kubectl", "kubeadm",
}

// programs are all that must be in PATH.
func programs() []string {
	return append([]string{"busybox", "coredns", "iptables", "nft", "conntrack", "nsenter", "unshare"}, installed...)
}

func (m *Machine) onDisk(path string) string { return filepath.Join(m.Dir(), "disk", path) }

// install fills the disk. It works from outside, on plain folders.
func (m *Machine) install(drover string) error {
	var errs []error
	for _, dir := range []string{"/usr/local/bin", "/var/log", home} {
		errs = append(errs, os.MkdirAll(m.onDisk(dir), 0o755))
	}
	for _, dir := range layered {
		errs = append(errs, os.MkdirAll(m.onDisk("/work"+dir), 0o755))
	}
	// These are empty, whatever the real machine has in them.
	for _, dir := range []string{"/etc/cni", "/etc/containerd", "/etc/kubernetes", "/opt/cni"} {
		errs = append(errs, os.MkdirAll(m.onDisk(dir), 0o755))
		errs = append(errs, os.NewSyscallError("setxattr", unix.Setxattr(m.onDisk(dir), "trusted.overlay.opaque", []byte("y"), 0)))
	}
	errs = append(errs, unix.Mknod(m.onDisk("/etc/drover"), unix.S_IFCHR, 0)) // overlayfs's mark for "deleted"
	for path, text := range map[string]string{
		"/etc/containerd/config.toml": containerdConfig,
		"/etc/hosts":                  "127.0.0.1 localhost " + m.Name + "\n",
		"/etc/machine-id":             fmt.Sprintf("%x\n", rand.Text()[:16]),
		"/etc/nsswitch.conf":          "passwd: files\ngroup: files\nhosts: files dns\n",
		"/etc/resolv.conf":            fmt.Sprintf("nameserver %s\n", m.lan().Addr(apiNumber)),
	} {
		errs = append(errs, os.WriteFile(m.onDisk(path), []byte(text), 0o644))
	}
	for _, program := range installed {
		path, err := exec.LookPath(program)
		errs = append(errs, err, os.Symlink(path, m.onDisk("/usr/local/bin/"+program)))
	}
	plugins, err := findPlugins()
	errs = append(errs, err, os.Symlink(plugins, m.onDisk("/opt/cni/bin")), os.Symlink(drover, m.onDisk("/usr/local/bin/drover")))
	return errors.Join(errs...)
}

// findPlugins looks where Debian has the CNI plug-ins, seen from containerd.
func findPlugins() (string, error) {
	containerd, err := exec.LookPath("containerd")
	if err != nil {
		return "", err
	}
	dir := filepath.Join(containerd, "../../lib/cni")
	if _, err := os.Stat(filepath.Join(dir, "bridge")); err != nil {
		return "", fmt.Errorf("no CNI plug-ins; run scripts/test: %w", err)
	}
	return dir, nil
}

// mountDisk gives the calling thread's new mount namespace the machine's view of the files.
func (m *Machine) mountDisk() error {
	// This comes before any other mount, which would otherwise show outside.
	if err := setMount("/", unix.AT_RECURSIVE, unix.MountAttr{Propagation: unix.MS_PRIVATE, Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return err
	}
	errs := []error{
		bind(m.shared, m.shared),
		setMount(m.shared, 0, unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}),
	}
	for _, dir := range layered {
		layers := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,index=off", dir, m.onDisk(dir), m.onDisk("/work"+dir))
		errs = append(errs, mount("overlay", dir, layers))
	}
	for _, dir := range private {
		errs = append(errs, bind(m.onDisk(dir), dir))
	}
	return errors.Join(append(errs,
		mount("tmpfs", "/run", "mode=755"),
		os.Mkdir("/run/tmp", 0o777),
		mount("tmpfs", "/dev/shm", ""),
		mount("sysfs", "/sys", ""),
		setMount("/sys", 0, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}),
	)...)
}

func mount(kind, target, options string) error {
	return mountError(target, unix.Mount(kind, target, kind, 0, options))
}

func bind(source, target string) error {
	return mountError(target, unix.Mount(source, target, "", unix.MS_BIND, ""))
}

func setMount(target string, flags uint, attr unix.MountAttr) error {
	return mountError(target, unix.MountSetattr(unix.AT_FDCWD, target, flags, &attr))
}

func mountError(target string, err error) error {
	if err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}
