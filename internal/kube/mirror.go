package kube

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"drover/internal/wakeup"
)

var errNoAnswer = errors.New("the API server does not answer")

// Mirror is a copy of a resource's objects, kept current by list and watch.
// While the API is down it keeps what it has. Callers must not change the objects.
type Mirror[T Object] struct {
	source  *cache.ListWatch
	options MirrorOptions[T]

	mu      sync.Mutex // guards the rest
	objects map[cache.ObjectName]T
	synced  bool
	err     error
}

// MirrorOptions are all optional.
type MirrorOptions[T Object] struct {
	Labels, Fields string // selectors
	// Trim drops the fields of a new object that nobody will read.
	Trim func(T)
	// Changed is sent to, without waiting, when the objects, Synced or Err have
	// changed. Give it a buffer of one. Mirrors may share it.
	Changed chan<- struct{}
}

// NewMirror prepares a mirror, which Run fills.
func NewMirror[T Object, L runtime.Object](r *Resource[T, L], options MirrorOptions[T]) *Mirror[T] {
	m := &Mirror[T]{options: options, objects: map[cache.ObjectName]T{}}
	m.source = &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			o.LabelSelector, o.FieldSelector = options.Labels, options.Fields
			o.ResourceVersion = "" // the latest, never what a lagging API server has cached
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			list, err := r.List(ctx, o)
			if err != nil {
				m.report(err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			o.LabelSelector, o.FieldSelector = options.Labels, options.Fields
			w, err := r.Watch(ctx, o)
			if err == nil && reflect.TypeOf(w) == reflect.TypeOf(watch.NewEmptyWatch()) {
				err = errNoAnswer // client-go hides a timeout or a closed connection in this way
			}
			m.report(err)
			return w, err
		},
	}
	return m
}

// plainLists makes a reflector list and then watch. Its streaming lists wait
// between attempts without minding the context.
type plainLists struct{}

func (plainLists) IsWatchListSemanticsUnSupported() bool { return true }

// Run keeps the mirror current until ctx ends.
func (m *Mirror[T]) Run(ctx context.Context) {
	quiet := logr.FromSlogHandler(slog.DiscardHandler) // Err tells what goes wrong
	var example T
	source := cache.ToListWatcherWithWatchListSemantics(m.source, plainLists{})
	cache.NewReflectorWithOptions(source, example, mirrorStore[T]{m}, cache.ReflectorOptions{
		Logger:  &quiet,
		Backoff: &wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 5, Cap: 3 * time.Second},
	}).RunWithContext(logr.NewContext(ctx, quiet))
}

// Synced says whether the mirror has ever had a complete list.
func (m *Mirror[T]) Synced() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.synced
}

// Err is why the mirror may be out of date, or nil if it is being watched.
func (m *Mirror[T]) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}

// List returns the objects by namespace and name.
func (m *Mirror[T]) List() []T {
	m.mu.Lock()
	objects := slices.Collect(maps.Values(m.objects))
	m.mu.Unlock()
	slices.SortFunc(objects, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects
}

func (m *Mirror[T]) report(err error) {
	if err != nil || m.Err() != nil {
		m.change(func() { m.err = err })
	}
}

func (m *Mirror[T]) change(edit func()) {
	m.mu.Lock()
	edit()
	m.mu.Unlock()
	wakeup.Raise(m.options.Changed)
}

// mirrorStore is the side of a Mirror that the reflector writes to. It passes
// only objects of type T.
type mirrorStore[T Object] struct{ *Mirror[T] }

func (s mirrorStore[T]) put(objects map[cache.ObjectName]T, item any) {
	object := item.(T)
	object.SetManagedFields(nil)
	if s.options.Trim != nil {
		s.options.Trim(object)
	}
	objects[cache.MetaObjectToName(object)] = object
}

func (s mirrorStore[T]) Add(item any) error { return s.Update(item) }

func (s mirrorStore[T]) Update(item any) error {
	s.change(func() { s.put(s.objects, item) })
	return nil
}

func (s mirrorStore[T]) Delete(item any) error {
	s.change(func() { delete(s.objects, cache.MetaObjectToName(item.(T))) })
	return nil
}

func (s mirrorStore[T]) Replace(items []any, _ string) error {
	objects := make(map[cache.ObjectName]T, len(items))
	for _, item := range items {
		s.put(objects, item)
	}
	s.change(func() { s.objects, s.synced = objects, true })
	return nil
}

func (mirrorStore[T]) Resync() error { return nil }
