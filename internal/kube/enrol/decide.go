package enrol

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"drover/internal/config"
	"drover/internal/kube"
)

type request = certificatesv1.CertificateSigningRequest

// JoinRequest names the request of a worker that joins. As no two objects have one name,
// no two machines can join under one.
func JoinRequest(node string) string { return "drover-join-" + node }

// world is what requests are judged by.
type world struct {
	kubernetes *config.Kubernetes
	floating   []netip.Addr
	api        *x509.Certificate     // the API servers'; may be nil
	members    map[string]netip.Addr // by their Nodes' names
	nodes      []*corev1.Node
}

func (w world) node(name string) *corev1.Node {
	if i := slices.IndexFunc(w.nodes, func(n *corev1.Node) bool { return n.Name == name }); i >= 0 {
		return w.nodes[i]
	}
	return nil
}

func isServing(r *request) bool {
	return r.Spec.SignerName == certificatesv1.KubeletServingSignerName &&
		strings.HasPrefix(r.Spec.Username, kube.NodeUser) && slices.Contains(r.Spec.Groups, kube.NodeGroup)
}

func isJoin(r *request) bool { return slices.Contains(r.Spec.Groups, joinGroup) }

// parse returns what is asked for, and the node whose identity it claims.
func parse(r *request, usage certificatesv1.KeyUsage) (asked *x509.CertificateRequest, node string, err error) {
	block, _ := pem.Decode(r.Spec.Request)
	if block == nil {
		return nil, "", errors.New("the request is not PEM")
	}
	if asked, err = x509.ParseCertificateRequest(block.Bytes); err != nil {
		return nil, "", err
	}
	node, isNode := strings.CutPrefix(asked.Subject.CommonName, kube.NodeUser)
	if !isNode || !slices.Equal(asked.Subject.Organization, []string{kube.NodeGroup}) || len(asked.EmailAddresses)+len(asked.URIs) > 0 {
		return nil, "", errors.New("it asks for another identity than a node's")
	}
	for _, u := range r.Spec.Usages {
		if u != usage && u != certificatesv1.UsageDigitalSignature && u != certificatesv1.UsageKeyEncipherment {
			return nil, "", fmt.Errorf("it asks for the usage %q", u)
		}
	}
	return asked, node, nil
}

// judgeServing allows a kubelet its own name and addresses. The API servers' authority signs
// the certificate, so with any other the kubelet could pass for that server.
func (w world) judgeServing(r *request) error {
	asked, name, err := parse(r, certificatesv1.UsageServerAuth)
	if err != nil {
		return err
	}
	node := w.node(name)
	switch {
	case kube.NodeUser+name != r.Spec.Username:
		return fmt.Errorf("it asks in the name of %q", name)
	case node == nil:
		return errors.New("it has no Node")
	}
	_, isMember := w.members[name]
	for _, host := range asked.DNSNames {
		if host != name {
			return fmt.Errorf("%q is not its name", host)
		}
		if !isMember && w.isReserved(host) {
			return fmt.Errorf("%q is a name of the API or of a Service", host)
		}
	}
	for _, raw := range asked.IPAddresses {
		ip, _ := netip.AddrFromSlice(raw)
		if err := w.owns(node, ip.Unmap()); err != nil {
			return err
		}
	}
	return nil
}

func (w world) isReserved(host string) bool {
	return w.api != nil && w.api.VerifyHostname(host) == nil || slices.Contains([]string{"localhost", "kubernetes", "kubernetes.default"}, host) ||
		strings.HasSuffix(host, ".svc") || strings.HasSuffix(host, "."+config.KubeDomain)
}

// owns does not take a Node's word alone, as a kubelet writes its own addresses.
func (w world) owns(node *corev1.Node, ip netip.Addr) error {
	cluster := w.kubernetes.Cluster
	switch {
	case slices.Contains(w.floating, ip) || w.kubernetes.Grants(ip):
		return fmt.Errorf("%s is a floating address", ip)
	case ip == w.members[node.Name]:
		return nil
	case !ip.IsGlobalUnicast() || cluster.Pods.Contains(ip) || cluster.Services.Contains(ip) || w.isReserved(ip.String()):
		return fmt.Errorf("%s is an address of the API, a Service or a pod, or none that a machine may have", ip)
	case !slices.Contains(kube.NodeIPs(node), ip):
		return fmt.Errorf("its Node does not have the address %s", ip)
	}
	for name, address := range w.members {
		if address == ip {
			return fmt.Errorf("%s is the address of %s", ip, name)
		}
	}
	for _, other := range w.nodes {
		if other != node && slices.Contains(kube.NodeIPs(other), ip) {
			return fmt.Errorf("the Node %s has the address %s too; if that machine is gone, run `kubectl delete node %[1]s`", other.Name, ip)
		}
	}
	return nil
}

// judgeJoin allows a token only a name that nobody has.
func (w world) judgeJoin(r *request) error {
	asked, name, err := parse(r, certificatesv1.UsageClientAuth)
	if err != nil {
		return err
	}
	_, isMember := w.members[name]
	switch {
	case r.Name != JoinRequest(name) || r.Spec.SignerName != certificatesv1.KubeAPIServerClientKubeletSignerName || len(asked.DNSNames)+len(asked.IPAddresses) > 0:
		return errors.New("a token is good only for `drover kube join`")
	case len(validation.IsDNS1123Subdomain(name)) > 0 || w.isReserved(name):
		return fmt.Errorf("a node cannot be named %q; give another name with --name", name)
	case isMember:
		return fmt.Errorf("%s is the name of one of drover's own nodes; give another with --name", name)
	case w.node(name) != nil:
		return fmt.Errorf("the cluster has a node named %s; give another name with --name, or, if that machine is gone, run `kubectl delete node %[1]s`", name)
	}
	return nil
}
