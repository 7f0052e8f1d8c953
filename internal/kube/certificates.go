package kube

import (
	"context"

	certificatesv1 "k8s.io/api/certificates/v1"
)

// SigningRequests reaches those of the cluster.
func (c *Client) SigningRequests() *Resource[*certificatesv1.CertificateSigningRequest, *certificatesv1.CertificateSigningRequestList] {
	return resource[certificatesv1.CertificateSigningRequest, certificatesv1.CertificateSigningRequestList](c, c.certificates, "certificatesigningrequests", "")
}

// Decide approves or denies a request, unless it has changed since it was read.
func (c *Client) Decide(ctx context.Context, request *certificatesv1.CertificateSigningRequest, decision certificatesv1.CertificateSigningRequestCondition) error {
	decided := request.DeepCopy()
	decided.Status.Conditions = append(decided.Status.Conditions, decision)
	return c.certificates.Put().Resource("certificatesigningrequests").Name(request.Name).SubResource("approval").Body(decided).Do(ctx).Error()
}
