package e2e

import (
	"fmt"
	"strings"
	"testing"

	"drover/internal/lab/podlab"
)

// No kubelet runs here: bench/kubernetes has a trial with a worker's whole life.
func TestAWorkerJoinsOnlyWithAGoodTokenAndAFreeName(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	l := podlab.ForTest(t, binary(), 2)
	member, worker := l.Machines[0], l.Machines[1]
	kube, err := l.Found(ctx, func(config string) string {
		return strings.Replace(config, "\nkubernetes:\n", "\nkubernetes:\n  kubelet: off\n", 1) + relaxed
	}, member)
	must(t, err)
	token := func(flags string) (join string) {
		must(t, podlab.Await(ctx, "a token", func() (err error) {
			join, err = member.Shell(ctx, "drover kube token 2>/dev/null "+flags)
			return err
		}))
		return strings.TrimSpace(join)
	}
	refused := func(command, want string) {
		t.Helper()
		must(t, podlab.Await(ctx, want, func() error {
			said, _ := worker.Shell(ctx, "! "+command+" 2>&1")
			if !strings.Contains(said, want) {
				return fmt.Errorf("%s says %q", command, said)
			}
			return nil
		}))
	}
	expired, join := token("--valid 1s"), token("")
	refused(join+" --pin sha256:"+strings.Repeat("0", 64), "the token was not sent")
	refused(join+" --name n1", "one of drover's own nodes")
	refused(expired, "it has expired")
	must(t, kube.Apply(ctx, "{apiVersion: v1, kind: Node, metadata: {name: taken}}"))
	refused(join+" --name taken", "kubectl delete node taken")

	_, err = worker.Shell(ctx, join)
	must(t, err)
	refused(join, "has joined already")
	_, err = worker.Shell(ctx, `pem=/var/lib/kubelet/pki/kubelet-client-current.pem
		k() { kubectl --server https://`+strings.Fields(join)[3]+` --insecure-skip-tls-verify --client-certificate $pem --client-key $pem "$@"; }
		k auth whoami | grep system:node:n2 && k -n kube-system get secret drover-workers && ! k get secrets -A`)
	must(t, err)

	_, err = worker.Run(ctx, "drover", "kube", "leave")
	must(t, err)
	refused(join, "kubectl delete csr drover-join-n2")
	_, err = kube.Kubectl(ctx, "delete", "csr", "drover-join-n2")
	must(t, err)
	_, err = worker.Shell(ctx, join)
	must(t, err)
}
