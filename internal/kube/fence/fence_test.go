package fence

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/kube"
	"drover/internal/lab/kubelab"
	"drover/internal/lab/labtest"
	"drover/internal/lease"
	"drover/internal/wakeup"
)

// machine is a node with real cgroups, a real watchdog, and one pod that opts in. The test
// does the work of its kubelet.
type machine struct {
	*testing.T
	host    *labtest.Host
	admin   *kube.Client
	opts    Options
	fence   *Fence
	stop    func()
	cgroup  cgroup
	ended   chan struct{} // the pod's container
	endedAt atomic.Pointer[time.Time]
}

func (m *machine) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

// newHierarchy makes a part of this machine's cgroups look like all of them.
func newHierarchy(t *testing.T) (mount string, pids cgroup) {
	own, _ := os.ReadFile("/proc/self/cgroup")
	parent := "/sys/fs/cgroup"
	v1 := regexp.MustCompile(`(?m)^\d+:pids:(.*)$`).FindSubmatch(own)
	if v1 != nil {
		parent = filepath.Join(parent, "pids", string(v1[1]))
	}
	dir, err := os.MkdirTemp(parent, "fence")
	if err != nil {
		labtest.Unavailable(t, "cannot make a cgroup: "+err.Error())
	}
	t.Cleanup(func() { labtest.Eventually(t, "the cgroups to go", func() bool { return remove(cgroup(dir)) }) })
	if v1 == nil {
		return dir, cgroup(dir)
	}
	mount = t.TempDir()
	if err := os.Symlink(dir, filepath.Join(mount, "pids")); err != nil {
		t.Fatal(err)
	}
	return mount, cgroup(dir)
}

func remove(c cgroup) bool {
	c.bar()
	var dirs []string
	_ = filepath.WalkDir(string(c), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	for _, dir := range slices.Backward(dirs) {
		_ = syscall.Rmdir(dir) // not while a process is still ending
	}
	return !c.exists()
}

func newMachine(t *testing.T, cluster *kubelab.Cluster, host *labtest.Host) *machine {
	m := &machine{T: t, host: host}
	var err error
	m.admin, err = kube.New(cluster.Config())
	m.must(err)
	mount, pids := newHierarchy(t)
	m.opts = Options{
		Node: host.Name, StateDir: t.TempDir(), RunDir: t.TempDir(), Cgroups: mount,
		Log: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})),
		Report: func(err error) {
			if err != nil {
				t.Log(err)
			}
		},
		Connect: func() (*kube.Client, error) {
			config := cluster.Config()
			config.Dial = host.Dial
			return kube.New(config)
		},
	}
	pod, err := m.admin.Pods("default").Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: host.Name, Labels: map[string]string{kube.FailoverLabel: "true"}},
		Spec:       corev1.PodSpec{NodeName: host.Name, Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}, metav1.CreateOptions{})
	m.must(err)
	m.cgroup = cgroup(filepath.Join(string(pids), "kubepods", "burstable", "pod"+string(pod.UID)))
	m.start()
	m.await("a fencing number", func() bool { return m.number() > 0 })
	if m.leased() != corev1.ConditionUnknown {
		t.Fatalf("a pod with no cgroup is leased: %s", m.leased())
	}
	m.runContainer()
	m.await("a lease", func() bool { return m.leased() == corev1.ConditionTrue })
	return m
}

func (m *machine) await(what string, ok func() bool) { m.Helper(); labtest.Eventually(m, what, ok) }

// start opens a Fence, as a new agent does.
func (m *machine) start() {
	fence, err := Open(m.opts)
	m.must(err)
	ctx, cancel := context.WithCancel(m.Context())
	var running sync.WaitGroup
	running.Go(func() { fence.Run(ctx) })
	m.fence, m.stop = fence, func() { cancel(); running.Wait() }
	m.Cleanup(m.stop)
}

// runContainer starts a program that ignores SIGTERM and forks, as a runtime does when it starts a container.
func (m *machine) runContainer() {
	dir := filepath.Join(string(m.cgroup), "container")
	m.must(os.MkdirAll(dir, 0o755))
	for _, up := range []string{"../../../..", "../../..", "../.."} {
		_ = cgroup(filepath.Join(dir, up)).write("cgroup.subtree_control", "+pids") // version 1 has no such file
	}
	cmd := exec.Command("sh", "-c", `trap '' TERM; echo $$ >"$0"/cgroup.procs && sleep 600; exit`, dir)
	m.must(cmd.Start())
	ended := make(chan struct{})
	m.ended = ended
	go func() {
		_ = cmd.Wait()
		m.endedAt.Store(new(time.Now()))
		close(ended)
	}()
}

func (m *machine) pod() *corev1.Pod {
	pod, err := m.admin.Pods("default").Get(m.Context(), m.host.Name, metav1.GetOptions{})
	m.must(err)
	return pod
}

func (m *machine) leased() corev1.ConditionStatus {
	return kube.PodCondition(m.pod(), kube.PodLeased).Status
}

func (m *machine) number() int {
	number, _ := strconv.Atoi(m.pod().Annotations[kube.FenceAnnotation])
	return number
}

func (m *machine) revoke() {
	m.await("a revocation", func() bool {
		return m.admin.SetPodConditions(m.Context(), m.pod(), nil, corev1.PodCondition{Type: kube.PodLeased, Status: corev1.ConditionFalse}) == nil
	})
}

func (m *machine) runsOn() {
	m.Helper()
	labtest.Consistently(m, kube.PodLease, "the pod runs", func() bool { return !wakeup.Closed(m.ended) })
}

// endsInTime expects the pod to end before a successor could start, and not to start again.
func (m *machine) endsInTime(cut time.Time) {
	m.Helper()
	m.await("the pod to end", func() bool { return wakeup.Closed(m.ended) })
	if took := m.endedAt.Load().Sub(cut); took >= lease.Wait(kube.PodLease) {
		m.Errorf("the pod ran for %s", took)
	}
	m.staysBarred()
}

func (m *machine) staysBarred() {
	m.Helper()
	m.runContainer()
	m.await("a new container to fail", func() bool { return wakeup.Closed(m.ended) && len(m.cgroup.processes()) == 0 })
}

var stories = map[string]func(m *machine){
	"cut-off": func(m *machine) {
		first := m.number()
		m.host.Block()
		m.endsInTime(time.Now())
		m.host.Unblock()
		m.await("a new lease and number", func() bool { return m.number() > first && m.cgroup.limit() == "max" })
	},
	"agent-dead": func(m *machine) {
		m.stop()
		m.endsInTime(time.Now())
	},
	"watchdog-killed-then-agent": func(m *machine) {
		m.stop()
		m.must(m.fence.watchdog.process.Kill())
		killed := m.fence.watchdog.number
		m.start()
		m.await("another watchdog", func() bool {
			found, _ := findWatchdog(m.opts.RunDir, "")
			return found.number > killed
		})
		m.stop()
		m.endsInTime(time.Now())
	},
	"agent-restarts": func(m *machine) {
		first := m.number()
		m.stop()
		before := m.fence.watchdog
		m.start()
		if !wakeup.Closed(m.fence.Safe()) {
			m.Error("the kubelet has to wait")
		}
		m.runsOn()
		m.await("the former watchdog to end", func() bool { return wakeup.Closed(before.ended) })
		if m.number() != first {
			m.Error("the number has changed")
		}
	},
	"revoked-but-in-touch": func(m *machine) {
		m.revoke()
		m.await("the lease to be taken back", func() bool { return m.leased() == corev1.ConditionTrue })
		m.runsOn()
	},
	"label-removed": func(m *machine) {
		_, err := m.admin.Pods("default").Patch(m.Context(), m.host.Name, types.MergePatchType, []byte(`{"metadata": {"labels": null}}`), metav1.PatchOptions{})
		m.must(err)
		m.runsOn()
	},
	"replaced-during-a-reboot": func(m *machine) {
		m.stop()
		m.host.Block()
		m.must(os.Remove(m.fence.watchdog.file()))
		m.await("the cgroup to go", func() bool { return remove(m.cgroup) })
		m.must(m.admin.Pods("default").Delete(m.Context(), m.host.Name, *metav1.NewDeleteOptions(0)))
		m.start()
		labtest.Consistently(m, time.Second, "the kubelet waits", func() bool { return !wakeup.Closed(m.fence.Safe()) })
		m.host.Unblock()
		m.await("the kubelet's turn", func() bool { return wakeup.Closed(m.fence.Safe()) })
		m.staysBarred() // though the kubelet has read an old list
	},
}

func TestFence(t *testing.T) {
	l := labtest.New(t)
	cluster := kubelab.ForTest(t, l.AddHost("plane"), kubelab.Options{})
	hosts := map[string]*labtest.Host{}
	for name := range stories {
		hosts[name] = l.AddHost("n" + strconv.Itoa(len(hosts)))
		if err := cluster.AddNode(t.Context(), kubelab.Node(hosts[name].Name, nil)); err != nil {
			t.Fatal(err)
		}
	}
	// They mostly wait, so all run at once, however few cores there are.
	var running sync.WaitGroup
	for name, story := range stories {
		running.Go(func() { t.Run(name, func(t *testing.T) { story(newMachine(t, cluster, hosts[name])) }) })
	}
	running.Wait()
}

func TestBothDriversCgroupsAreFound(t *testing.T) {
	for _, dir := range []string{
		"kubepods/pod1-a", "kubepods/besteffort/pod1-a", "own/root/kubepods/burstable/pod1-a",
		"kubepods.slice/kubepods-pod1_a.slice", "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_a.slice",
	} {
		root := t.TempDir()
		dir = filepath.Join(root, dir)
		err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(dir+"/pids.max", nil, 0o600), os.WriteFile(root+"/cgroup.controllers", nil, 0o600))
		if got := hierarchy(root).find("1-a"); err != nil || got != cgroup(dir) || hierarchy(root).find("2-a") != "" {
			t.Errorf("found %q for %s: %v", got, dir, err)
		}
	}
}
