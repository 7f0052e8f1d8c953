package addons

import (
	"drover/internal/config"
	"drover/internal/kube/ingress"
)

// IngressClass adds drover's, and removes one that it no longer serves. settings may be nil.
func (w *Wanted) IngressClass(settings *config.Ingress, view View) {
	others := view.IngressClasses[:0:0]
	for _, class := range view.IngressClasses {
		if class.Spec.Controller == ingress.Controller && isOurs(class) && (settings == nil || class.Name != settings.Class) {
			w.Add(false, class)
		} else {
			others = append(others, class)
		}
	}
	if settings != nil {
		w.Add(true, ingress.Class(settings.Class, others))
	}
}
