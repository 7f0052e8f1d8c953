package ingress

import (
	"slices"
	"strconv"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// Controller is drover's name in an IngressClass.
	Controller = "drover/ingress"
	// classAnnotation is older than spec.ingressClassName, and charts still write it.
	classAnnotation = "kubernetes.io/ingress.class"
)

// Class is drover's IngressClass. It is the default unless another is.
func Class(name string, all []*networkingv1.IngressClass) *networkingv1.IngressClass {
	taken := slices.ContainsFunc(all, func(c *networkingv1.IngressClass) bool { return c.Name != name && isDefault(c) })
	return &networkingv1.IngressClass{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{networkingv1.AnnotationIsDefaultIngressClass: strconv.FormatBool(!taken)}},
		Spec:       networkingv1.IngressClassSpec{Controller: Controller},
	}
}

func isDefault(class *networkingv1.IngressClass) bool {
	return class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true"
}

// OfClass lists the Ingresses that are drover's to serve, the oldest first.
func OfClass(name string, classes []*networkingv1.IngressClass, all []*networkingv1.Ingress) (ours []*networkingv1.Ingress) {
	classless := slices.ContainsFunc(classes, func(c *networkingv1.IngressClass) bool { return c.Name == name && isDefault(c) })
	for _, object := range all {
		// The annotation comes first, as the API server fills the field in with the default class.
		class := object.Annotations[classAnnotation]
		if class == "" && object.Spec.IngressClassName != nil {
			class = *object.Spec.IngressClassName
		}
		if class == name || class == "" && classless {
			ours = append(ours, object)
		}
	}
	slices.SortStableFunc(ours, func(a, b *networkingv1.Ingress) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return ours
}
