package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Apply makes or changes an object by server-side apply. It takes over the fields
// that the object sets, and leaves the others as they are.
func (c *Client) Apply(ctx context.Context, object Object) error {
	typed := object.DeepCopyObject()
	typed.GetObjectKind().SetGroupVersionKind(c.kindOf(object))
	body, err := json.Marshal(typed)
	if err != nil {
		return err
	}
	return c.request(http.MethodPatch, object).SetHeader("Content-Type", string(types.ApplyPatchType)).
		Param("fieldManager", "drover").Param("force", "true").Body(body).Do(ctx).Error()
}

// Metadata reads that of the stored object with this kind and name.
func (c *Client) Metadata(ctx context.Context, object Object) (metav1.ObjectMeta, error) {
	var stored metav1.PartialObjectMetadata
	body, err := c.request(http.MethodGet, object).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &stored)
	}
	return stored.ObjectMeta, err
}

// Delete removes the stored object with this kind and name, if it has this UID.
func (c *Client) Delete(ctx context.Context, object Object, uid types.UID) error {
	return c.request(http.MethodDelete, object).Body(metav1.NewPreconditionDeleteOptions(string(uid))).Do(ctx).Error()
}

// Describe names an object for a message, as in "Service kube-system/kube-dns".
func (c *Client) Describe(object Object) string {
	return c.kindOf(object).Kind + " " + strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
}

// kindOf is empty for a type that New has not put in the scheme.
func (c *Client) kindOf(object Object) schema.GroupVersionKind {
	kinds, _, err := c.scheme.ObjectKinds(object)
	if err != nil {
		return schema.GroupVersionKind{}
	}
	return kinds[0]
}

func (c *Client) request(verb string, object Object) *rest.Request {
	kind, root := c.kindOf(object), "/apis"
	if kind.Group == "" {
		root = "/api"
	}
	plural, _ := meta.UnsafeGuessKindToResource(kind) // which is right for the built-in kinds
	return c.core.Verb(verb).AbsPath(root, kind.GroupVersion().String()).
		NamespaceIfScoped(object.GetNamespace(), object.GetNamespace() != "").Resource(plural.Resource).Name(object.GetName())
}
