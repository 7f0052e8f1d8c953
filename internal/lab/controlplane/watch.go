package controlplane

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/kubelab"
)

// Watch is one `kubectl get secrets --watch`. That program ends when its connection does.
type Watch struct {
	admin   *kubelab.Client
	process *lab.Process
}

// Watch starts one, and waits until it works.
func (p *Plane) Watch(ctx context.Context) (*Watch, error) {
	process, err := p.Client.Start(p.Admin.Command(ctx, "get", "secrets", "--watch", "--output=name"))
	if err != nil {
		return nil, err
	}
	w := &Watch{p.Admin, process}
	// The first may be in the list that comes before the watch.
	if err := w.Sees(ctx); err != nil {
		return nil, err
	}
	return w, w.Sees(ctx)
}

// Sees makes an object, and waits until the watch has printed it.
func (w *Watch) Sees(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	name := "watched-" + strings.ToLower(rand.Text())
	if _, err := w.admin.Kubectl(ctx, "create", "secret", "generic", name); err != nil {
		return err
	}
	for !strings.Contains(w.process.Log(), name) {
		select {
		case <-w.process.Done():
			return fmt.Errorf("kubectl's watch has ended: %s", w.process.Log())
		case <-ctx.Done():
			return fmt.Errorf("kubectl's watch does not show %s: %w", name, ctx.Err())
		case <-time.After(clientGoPause):
		}
	}
	return nil
}

// Stop ends the watch.
func (w *Watch) Stop() { _ = w.process.Signal(os.Kill) } // it may have ended
