package agent

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/kube/lb"
	"drover/internal/notice"
	"drover/internal/wakeup"
)

// writeWithin bounds one round of writes, as the State waits meanwhile.
const writeWithin = 5 * time.Second

// writeStatuses writes each over the version that it was made from, so a lagging
// node changes nothing.
func (s *session) writeStatuses(ctx context.Context, due []*corev1.Service, ingresses []*networkingv1.Ingress) {
	round, cancel := context.WithTimeout(ctx, writeWithin)
	defer cancel()
	failure := s.writeIngresses(round, ingresses)
	written := map[string]string{}
	for _, service := range due {
		id := string(service.UID)
		if s.written[id] == service.ResourceVersion {
			written[id] = service.ResourceVersion
			continue
		}
		switch _, err := s.client.Services(service.Namespace).UpdateStatus(round, service, metav1.UpdateOptions{FieldManager: "drover"}); {
		case err == nil:
			written[id] = service.ResourceVersion
			s.announce(round, service)
		case failure == nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil:
			failure = fmt.Errorf("cannot write the status of the Service %s/%s: %w", service.Namespace, service.Name, err)
		}
	}
	s.written = written
	s.warn(notice.KubernetesStatus, failure)
	if failure != nil {
		wakeup.Sleep(ctx, time.Second)
	}
}

// announce repeats the condition as an Event, which `kubectl describe` shows.
func (s *session) announce(ctx context.Context, service *corev1.Service) {
	condition := meta.FindStatusCondition(service.Status.Conditions, lb.ConditionServed)
	if condition == nil || condition.Reason == lb.ReasonNoHolder {
		return
	}
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: service.Name + "-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: service.Namespace, Name: service.Name, UID: service.UID},
		Source:         corev1.EventSource{Component: "drover", Host: s.setup.Node},
		Type:           corev1.EventTypeWarning, Reason: condition.Reason, Message: condition.Message,
		Count: 1, FirstTimestamp: now, LastTimestamp: now,
	}
	if condition.Status == metav1.ConditionTrue {
		event.Type = corev1.EventTypeNormal
	}
	if _, err := s.client.Events(service.Namespace).Create(ctx, event, metav1.CreateOptions{}); err != nil {
		s.log.Debug("cannot make an Event in Kubernetes", "error", err)
	}
}
