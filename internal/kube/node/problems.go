package node

import (
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/kube"
	"drover/internal/wakeup"
)

// problems tells the cluster what is wrong on this node, in annotations of its Node.
type problems struct {
	log     *slog.Logger
	client  *kube.Client
	node    string
	changed chan struct{}

	mu    sync.Mutex
	texts map[string]*string // by annotation; nil removes it
}

func newProblems(log *slog.Logger, client *kube.Client, node string) *problems {
	return &problems{log: log, client: client, node: node, changed: make(chan struct{}, 1), texts: map[string]*string{}}
}

// Report raises the problem of a topic, or for nil ends it.
func (p *problems) Report(topic string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var text *string
	if err != nil {
		text = new(strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	switch old, known := p.texts[kube.ProblemAnnotation+topic]; {
	case text != nil && (old == nil || *old != *text):
		p.log.Warn(*text, "topic", topic)
	case text == nil && old != nil:
		p.log.Info("the problem has ended", "topic", topic)
	case known:
		return
	}
	p.texts[kube.ProblemAnnotation+topic] = text
	wakeup.Raise(p.changed)
}

// publish repeats itself now and then, as the Node may have been made anew.
func (p *problems) publish(ctx context.Context) {
	for pause := wakeup.Never; wakeup.Wait(ctx, p.changed, pause); {
		pause = 5 * time.Minute
		if p.patch(ctx) != nil {
			pause = 2 * time.Second
		}
	}
}

func (p *problems) patch(ctx context.Context) error {
	var patch struct {
		Metadata struct {
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	p.mu.Lock()
	patch.Metadata.Annotations = p.texts
	data, _ := json.Marshal(patch) // plain data
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_, err := p.client.Nodes().Patch(ctx, p.node, types.MergePatchType, data, metav1.PatchOptions{})
	return err
}
