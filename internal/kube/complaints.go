package kube

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// retell keeps a lasting complaint in sight: by default, Events expire after an hour.
	retell     = 50 * time.Minute
	tellWithin = 2 * time.Second
)

// A Complaint is something that is wrong with an object, for its owner to read.
type Complaint struct {
	About   corev1.ObjectReference `json:"about"`
	Reason  string                 `json:"reason"`
	Message string                 `json:"message"`
}

// Complainer makes Events, which `kubectl describe` shows.
type Complainer struct {
	Client *Client
	told   map[Complaint]time.Time
}

// Tell takes all complaints that hold now, and records those that are news. What it
// has no time for is left to the next call.
func (c *Complainer) Tell(ctx context.Context, complaints []Complaint) {
	ctx, cancel := context.WithTimeout(ctx, tellWithin)
	defer cancel()
	told := map[Complaint]time.Time{}
	for _, complaint := range complaints {
		if at := c.told[complaint]; time.Since(at) < retell {
			told[complaint] = at
			continue
		}
		err := c.Client.Record(ctx, complaint.About, corev1.EventTypeWarning, complaint.Reason, complaint.Message)
		if err == nil || apierrors.IsForbidden(err) { // as in a namespace that is being deleted
			told[complaint] = time.Now()
		}
	}
	c.told = told
}
