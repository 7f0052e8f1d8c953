package workers

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"drover/internal/balancer/kernel"
	"drover/internal/child"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/lab/labtest"
	"drover/internal/lab/pki"
	"drover/internal/worker/protocol"
)

const commandCheck = "balancers: {web: {listen: '192.0.2.100:8080', backends: ['192.0.2.1:80'], check: {command: [/bin/check, a], timeout: 3s}}}"

var (
	backend = netip.MustParseAddrPort("192.0.2.1:80")
	named   = protocol.CheckRun{Command: protocol.CommandDigest([]string{"/bin/check", "a"}), Timeout: time.Hour, Backend: backend}
)

func refused[Value any](_ Value, err error) bool {
	_, ok := errors.AsType[protocol.Refusal](err)
	return ok
}

func (b *bench) started() (privileged []*fake, executed []protocol.Execution) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.privileged), slices.Clone(b.executed)
}

func TestAWorkerGetsOnlyTheCommandsOfTheConfig(t *testing.T) {
	b := newBench(t, nil)
	b.run()
	b.configure(commandCheck + "\naddresses: {front: {ip: 192.0.2.100, notify: [/bin/notify]}}")
	line := b.worker(0).line
	for what, run := range map[string]protocol.CheckRun{
		"another command":  {Command: protocol.CommandDigest([]string{"/bin/sh"}), Backend: backend},
		"other arguments":  {Command: protocol.CommandDigest([]string{"/bin/check", "b"}), Backend: backend},
		"a hook":           {Command: protocol.CommandDigest([]string{"/bin/notify"}), Backend: backend},
		"no backend":       {Command: named.Command},
		"a script as zone": {Command: named.Command, Backend: netip.AddrPortFrom(netip.MustParseAddr("fe80::1").WithZone("$(id)"), 80)},
	} {
		if !refused(protocol.RunCheck.Ask(t.Context(), line, run)) {
			t.Errorf("%s is not refused", what)
		}
	}
	if !refused(protocol.Execute.Ask(t.Context(), line, protocol.Execution{Command: []string{"/bin/sh"}})) {
		t.Error("a worker may speak as the keeper")
	}
	if !refused(protocol.LoadKernel.Ask(t.Context(), line, "")) || !refused(protocol.AttachKernel.Ask(t.Context(), line, []uint32{1})) {
		t.Error("a worker may load programs that the config does not ask for")
	}
	if privileged, _ := b.started(); len(privileged) > 0 {
		t.Error("a refused request has started the privileged process")
	}

	result, err := protocol.RunCheck.Ask(t.Context(), line, named)
	_, executed := b.started()
	if err != nil || result.State != health.Up || len(executed) != 1 || executed[0].Timeout != 3*time.Second || executed[0].Command[0] != "/bin/check" {
		t.Errorf("the config's command gives %+v, %v, by %+v", result, err, executed)
	}
	b.configure("")
	if !refused(protocol.RunCheck.Ask(t.Context(), line, named)) {
		t.Error("the command outlasts its config")
	}
}

func TestNoExecDoesNotRestOnTheWorker(t *testing.T) {
	b := newBench(t, nil)
	b.opts.NoExec = true
	b.run()
	b.configure(commandCheck)
	if !refused(protocol.RunCheck.Ask(t.Context(), b.worker(0).line, named)) {
		t.Error("the command is not refused")
	}
}

func TestThePrivilegedProcessIsReplacedAndDoesNotOutlastTheKeeper(t *testing.T) {
	b := newBench(t, nil)
	b.run()
	b.configure(commandCheck)
	runs := func() bool {
		_, err := protocol.RunCheck.Ask(t.Context(), b.worker(0).line, named)
		return err == nil
	}
	labtest.Eventually(t, "a command to run", runs)
	privileged, _ := b.started()
	b.must(privileged[0].Kill())
	labtest.Eventually(t, "a command to run again", runs)
	b.handoff()
	privileged, _ = b.started()
	<-privileged[len(privileged)-1].done
}

func TestAFrozenPrivilegedProcessIsKilledBeforeTheWorkerGivesUp(t *testing.T) {
	t.Parallel()
	b := newBench(t, nil)
	b.run()
	b.configure("balancers: {web: {listen: '192.0.2.100:8080', path: kernel, backends: ['192.0.2.1:80']}}")
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second) // the worker's askTimeout
	defer cancel()
	if !refused(protocol.AttachKernel.Ask(ctx, b.worker(0).line, []uint32{1})) {
		t.Fatal("the worker has given up first")
	}
	privileged, _ := b.started()
	<-privileged[0].done
}

func TestAWorkerGetsOnlyTheFilesOfChecks(t *testing.T) {
	b, dir := newBench(t, nil), t.TempDir()
	token, other := filepath.Join(dir, "token"), filepath.Join(dir, "other")
	b.must(os.WriteFile(other, []byte("private"), 0o600))
	b.files = map[string][]byte{token: []byte("first"), "ca.pem": pki.NewAuthority("lab").PEM()}
	b.run()
	b.configure("balancers: {web: {listen: '192.0.2.100:8080', backends: ['192.0.2.1:80'], check: {https: /, ca: ca.pem, token_file: " + token + "}}}")
	line, known := b.worker(0).line, protocol.FileVersion{Path: token, Digest: config.DigestOf([]byte("first"))}
	if data, err := protocol.ReadFile.Ask(t.Context(), line, known); data != nil || err != nil {
		t.Errorf("the same content gives %q, %v", data, err)
	}
	b.must(os.WriteFile(token, []byte("renewed"), 0o600))
	if data, err := protocol.ReadFile.Ask(t.Context(), line, known); string(data) != "renewed" {
		t.Errorf("a new content gives %q, %v", data, err)
	}
	for _, path := range []string{other, "/etc/drover/secret", token + "/../other"} {
		if !refused(protocol.ReadFile.Ask(t.Context(), line, protocol.FileVersion{Path: path})) {
			t.Errorf("%s is not refused", path)
		}
	}
}

func TestAWorkerThatIsUnconfinedOrStaleIsRetired(t *testing.T) {
	b := newBench(t, nil)
	b.unconfined = true
	b.run()
	Set(b.Supervisor, protocol.Replicas, nil)
	first, second := b.worker(0), b.worker(1)
	labtest.Eventually(t, "the unconfined worker to retire", func() bool { return first.has(func() bool { return first.retired }) })
	second.news <- protocol.News{Stale: true}
	labtest.Eventually(t, "the stale worker to retire", func() bool { return second.has(func() bool { return second.retired }) })
}

func TestProgramsOfAnotherBuildComeFromTheWorkersBinary(t *testing.T) {
	b := newBench(t, nil)
	b.run()
	b.configure("balancers: {web: {listen: '192.0.2.100:8080', path: kernel, backends: ['192.0.2.1:80']}}")
	b.must(b.Replace(t.Context(), "/next"))
	for build, binary := range map[kernel.Build]string{kernel.OwnBuild(): child.Self, "later": "/next"} {
		if got, err := protocol.LoadKernel.Ask(t.Context(), b.worker(1).line, build); got.Refusal != binary {
			t.Errorf("the build %s is loaded by %q, %v", build, got.Refusal, err)
		}
	}
}
