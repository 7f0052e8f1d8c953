package volumes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drover/internal/kube"
	"drover/internal/wakeup"
)

// Folders is a node's part.
type Folders struct {
	Client *kube.Client
	Node   string
	Dir    string      // where this process finds Folder
	Report func(error) // gets the outcome of each round
}

// Run makes and deletes the folders of the node's volumes until ctx ends.
func (f Folders) Run(ctx context.Context) {
	changed := make(chan struct{}, 1)
	volumes := kube.NewMirror(f.Client.PersistentVolumes(), kube.MirrorOptions[*corev1.PersistentVolume]{Changed: changed})
	self := kube.NewMirror(f.Client.Nodes(), kube.MirrorOptions[*corev1.Node]{Changed: changed, Fields: "metadata.name=" + f.Node})
	mirrors := kube.Mirrors{volumes, self}
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { mirrors.Run(ctx) })
	// A large folder takes minutes to delete, and new volumes do not wait for that.
	discarding := make(chan struct{}, 1)
	var failure atomic.Pointer[error]
	failure.Store(new(error))
	running.Go(func() {
		for wakeup.Next(ctx, discarding) {
			_, names := Chores(f.Node, volumes.List())
			failure.Store(new(f.discard(ctx, names, changed)))
		}
	})
	for wakeup.Wait(ctx, changed, retryEvery) {
		nodes := self.List()
		if !mirrors.Current() || len(nodes) == 0 {
			continue
		}
		wakeup.Raise(discarding)
		names, _ := Chores(f.Node, volumes.List())
		err := errors.Join(f.create(names), f.publish(ctx, nodes[0]), *failure.Load())
		if ctx.Err() == nil {
			f.Report(err)
		}
	}
}

// create opens each folder to whichever user its pods run as. The folder above them keeps
// the machine's own users out, as the kubelet's folder does for the mounts.
func (f Folders) create(names []string) error {
	if len(names) == 0 {
		return nil
	}
	err := cmp.Or(os.MkdirAll(f.Dir, 0o700), os.Chmod(f.Dir, 0o700))
	for _, name := range names {
		if err == nil {
			err = makeOpen(filepath.Join(f.Dir, name))
		}
	}
	if err != nil {
		return fmt.Errorf("cannot make a volume: %w", err)
	}
	return nil
}

// makeOpen lets the folder appear with its final mode, as the kubelet may be waiting for it.
func makeOpen(path string) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	unready := path + ".new"
	if err := cmp.Or(os.MkdirAll(unready, 0o700), os.Chmod(unready, 0o777)); err != nil {
		return err
	}
	if err := os.Rename(unready, path); err != nil {
		return err
	}
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

// discard asks the API again before each folder, as the mirror may lag. RemoveAll follows no symbolic link.
func (f Folders) discard(ctx context.Context, names []string, done chan<- struct{}) (failure error) {
	for _, name := range names {
		path := filepath.Join(f.Dir, name)
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		volume, err := f.Client.PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		if err == nil && !isDiscarded(volume) {
			continue
		}
		if err == nil {
			err = os.RemoveAll(path)
		}
		if err != nil {
			failure = cmp.Or(failure, fmt.Errorf("cannot delete the volume %s: %w", name, err))
			continue
		}
		wakeup.Raise(done)
	}
	return failure
}

// publish tells the controller which folders there are.
func (f Folders) publish(ctx context.Context, node *corev1.Node) error {
	entries, err := os.ReadDir(f.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot list the volumes: %w", err)
	}
	var names []string
	for _, entry := range entries {
		if volumeName.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	if told, known := foldersOf(node); known && slices.Equal(told, names) {
		return nil
	}
	patch, _ := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{foldersAnnotation: strings.Join(names, " ")}}})
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	if _, err := f.Client.Nodes().Patch(ctx, f.Node, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("cannot list the volumes in the Node: %w", err)
	}
	return nil
}
