package kube

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/wakeup"
)

// memoAnnotation holds what one holder of a lease hands to the next.
const memoAnnotation = "drover/memo"

var errLeaseTaken = errors.New("the lease has another holder")

// Lease lets one process at a time act on a cluster. It follows the protocol of
// client-go's leaderelection, which cannot be had without the full clientset.
// Clocks need not agree: a standby times the holder's silence by its own.
type Lease struct {
	Client          *Client
	Namespace, Name string
	Identity        string        // unique to this process
	Duration        time.Duration // the silence after which a standby takes over; whole seconds
	// Report gets the result of each attempt to read or write the lease.
	Report func(error)

	mu sync.Mutex // keeps a renewal and a memo from writing at once
}

// Lead runs work whenever this process holds the lease, until ctx ends. The
// context of work ends well before a standby may take over.
func (l *Lease) Lead(ctx context.Context, work func(ctx context.Context, memo string)) {
	var seen string // the lease's version
	var since time.Time
	for ; ctx.Err() == nil; l.pause(ctx) {
		asked := time.Now()
		lease, err := l.write(ctx, func(lease *coordinationv1.Lease) bool {
			if lease.ResourceVersion != seen {
				seen, since = lease.ResourceVersion, time.Now()
			}
			silence := l.Duration
			if seconds := lease.Spec.LeaseDurationSeconds; seconds != nil {
				silence = time.Duration(*seconds) * time.Second
			}
			if holder(lease) != "" && holder(lease) != l.Identity && time.Since(since) < silence {
				return false
			}
			now := metav1.NowMicro()
			lease.Spec = coordinationv1.LeaseSpec{
				HolderIdentity: &l.Identity, LeaseDurationSeconds: new(int32(l.Duration / time.Second)), AcquireTime: &now, RenewTime: &now,
			}
			return true
		})
		l.report(ctx, err)
		if err == nil {
			l.hold(ctx, asked, func(ctx context.Context) { work(ctx, lease.Annotations[memoAnnotation]) })
		}
	}
}

// hold renews the lease while work runs, and gives it up if work ends first.
func (l *Lease) hold(ctx context.Context, renewed time.Time, work func(context.Context)) {
	term, end := context.WithCancel(ctx)
	defer end()
	left := func() time.Duration { return l.Duration*2/3 - time.Since(renewed) }
	deadline := time.AfterFunc(left(), end)
	defer deadline.Stop()
	var working sync.WaitGroup
	working.Go(func() { work(term); end() })
	for l.pause(term); term.Err() == nil; l.pause(term) {
		asked := time.Now()
		err := l.amend(term, func(lease *coordinationv1.Lease) { lease.Spec.RenewTime = new(metav1.NowMicro()) })
		l.report(ctx, err)
		if err == nil {
			renewed = asked
			deadline.Reset(left())
		} else if errors.Is(err, errLeaseTaken) {
			end()
		}
	}
	working.Wait()
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = l.amend(parting, func(lease *coordinationv1.Lease) { lease.Spec.HolderIdentity = nil }) // or it runs out
}

// Save keeps a memo for later holders. Success proves that this process still
// holds the lease.
func (l *Lease) Save(ctx context.Context, memo string) error {
	return l.amend(ctx, func(lease *coordinationv1.Lease) {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, memoAnnotation, memo)
	})
}

func (l *Lease) amend(ctx context.Context, edit func(*coordinationv1.Lease)) error {
	_, err := l.write(ctx, func(lease *coordinationv1.Lease) bool {
		ours := holder(lease) == l.Identity
		if ours {
			edit(lease)
		}
		return ours
	})
	return err
}

// write reads the lease and, if edit agrees, writes it unless it has changed since.
func (l *Lease) write(ctx context.Context, edit func(*coordinationv1.Lease) bool) (*coordinationv1.Lease, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, l.Duration/3)
	defer cancel()
	leases := l.Client.Leases(l.Namespace)
	lease, err := leases.Get(ctx, l.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease, err = leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: l.Name}}, metav1.CreateOptions{})
	}
	if err == nil && !edit(lease) {
		return nil, errLeaseTaken
	}
	if err == nil {
		lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("lease %s/%s: %w", l.Namespace, l.Name, err)
	}
	return lease, nil
}

func (l *Lease) report(ctx context.Context, err error) {
	if errors.Is(err, errLeaseTaken) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		err = nil // another process was first
	}
	if ctx.Err() == nil {
		l.Report(err)
	}
}

func (l *Lease) pause(ctx context.Context) { wakeup.Sleep(ctx, l.Duration/8) }

func holder(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}
