package kubelink

import (
	"context"
	"fmt"
	"path/filepath"
	"reflect"
	"time"

	"drover/internal/config"
	"drover/internal/kube"
	"drover/internal/kube/agent"
	"drover/internal/wakeup"
)

// lookEvery is how often the kubeconfig and the files that it names are looked at.
const lookEvery = time.Second

// renewCredentials reads for the process what it may not read itself, until ctx ends. It
// runs apart from the rest, as a kubeconfig's command may take long.
func (l *Integration) renewCredentials(ctx context.Context, k *config.Kubernetes, digest string) {
	path, file := k.Kubeconfig.Path, k.Kubeconfig.Watch()
	source := kube.Source{Dir: filepath.Dir(path), Context: k.Context, NoExec: l.opts.NoExec}
	for awake := true; awake; awake = wakeup.Sleep(ctx, lookEvery) {
		next := &agent.Credentials{Digest: digest, Kubeconfig: path}
		var err error
		if kubeconfig := file.Bytes(); kubeconfig == nil {
			next.Problem = fmt.Sprintf("waits for the kubeconfig %s, which is missing, empty or unreadable", path)
		} else if next.Access, next.Token, err = source.Get(ctx, time.Now(), kubeconfig, l.refused.Swap(false)); err != nil {
			next.Problem = fmt.Sprintf("cannot use %s: %v", path, err)
		}
		l.mu.Lock()
		if ctx.Err() == nil && !reflect.DeepEqual(next, l.credentials) {
			l.credentials = next
			wakeup.Raise(l.ordered)
		}
		l.mu.Unlock()
	}
}
