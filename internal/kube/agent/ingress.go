package agent

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/kube"
	"drover/internal/kube/ingress"
	"drover/internal/kube/lb"
)

// ingresses is a session's part for Ingress. It is nil if that is off.
type ingresses struct {
	class      string
	objects    *kube.Mirror[*networkingv1.Ingress]
	classes    *kube.Mirror[*networkingv1.IngressClass]
	secrets    *kube.Mirror[*corev1.Secret]
	complainer kube.Complainer
}

func (s *session) watchIngresses() {
	settings := s.setup.Rules.Kubernetes.Ingress
	if settings == nil {
		return
	}
	s.ingresses = &ingresses{
		class: settings.Class, complainer: kube.Complainer{Client: s.client},
		objects: kube.NewMirror(s.client.Ingresses(kube.AllNamespaces), kube.MirrorOptions[*networkingv1.Ingress]{Changed: s.changed}),
		classes: kube.NewMirror(s.client.IngressClasses(), kube.MirrorOptions[*networkingv1.IngressClass]{Changed: s.changed}),
		secrets: kube.NewMirror(s.client.Secrets(kube.AllNamespaces), kube.MirrorOptions[*corev1.Secret]{
			Changed: s.changed, Fields: "type=" + string(corev1.SecretTypeTLS), Trim: func(secret *corev1.Secret) { secret.Annotations = nil },
		}),
	}
	s.mirrors = append(s.mirrors, s.ingresses.objects, s.ingresses.classes, s.ingresses.secrets)
}

func (in *ingresses) view(keys ingress.Keys) lb.IngressView {
	if in == nil {
		return lb.IngressView{}
	}
	all := in.objects.List()
	return lb.IngressView{All: all, Ours: ingress.OfClass(in.class, in.classes.List(), all), Secrets: in.secrets.List(), Keys: keys}
}

// complain makes the Events, on the node that has written the State.
func (in *ingresses) complain(ctx context.Context, o orders) {
	if in != nil && o.state.Node == o.Node {
		in.complainer.Tell(ctx, o.state.Ingress.ComplaintsAt(time.Now()))
	}
}

// writeIngresses writes each status over the version that it was made from, and returns the first failure.
func (s *session) writeIngresses(ctx context.Context, due []*networkingv1.Ingress) (failure error) {
	for _, object := range due {
		_, err := s.client.Ingresses(object.Namespace).UpdateStatus(ctx, object, metav1.UpdateOptions{FieldManager: "drover"})
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil {
			failure = cmp.Or(failure, fmt.Errorf("cannot write the status of the Ingress %s/%s: %w", object.Namespace, object.Name, err))
		}
	}
	return failure
}
