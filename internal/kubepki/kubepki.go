// Package kubepki keeps the certificates, keys and kubeconfigs of a Kubernetes
// control plane in one folder, which is the same on every node. The files have
// the names that kubeadm gives them, where it has them.
package kubepki

import (
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"drover/internal/config"
)

// Request describes a control plane.
type Request struct {
	Cluster  string       // names the contexts of the kubeconfigs
	Hosts    []string     // IPs and DNS names of the API; the administrator uses the first
	Services netip.Prefix // the API server's --service-cluster-ip-range
	Valid    time.Duration
	Renew    bool // replace also the certificates that are still good
	Encrypt  bool // have a folder that OnlyDecrypts encrypt too
}

var dnsName = regexp.MustCompile(`^(?i)[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?(\.[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$`)

// Check reports what is wrong with the request.
func (r Request) Check() error {
	if len(r.Hosts) == 0 {
		return errors.New("the API needs an address")
	}
	for _, host := range r.Hosts {
		if ip, err := netip.ParseAddr(host); err == nil && ip.Zone() == "" && !ip.IsUnspecified() && !ip.IsMulticast() {
			continue
		}
		if !dnsName.MatchString(host) || len(host) > 253 || strings.Trim(host, "0123456789.") == "" {
			return fmt.Errorf("%q is neither a host's IP address nor a DNS name; leave out any scheme, port or prefix length", host)
		}
	}
	if !r.Services.Contains(r.serviceIP()) {
		return fmt.Errorf("the range of Services, %s, has no address for the API", r.Services)
	}
	return nil
}

// serviceIP is the address of the Service "kubernetes", by which pods reach the API.
func (r Request) serviceIP() netip.Addr { return r.Services.Masked().Addr().Next() }

// leaf is one certificate that an authority issues.
type leaf struct {
	file      string
	authority string
	subject   pkix.Name
	hosts     []string // makes it a server's
	server    string   // HOST:PORT; gives it a kubeconfig
}

const (
	droverUser = "drover"
	clusterCA  = "ca"
	// The API server believes any user name that a client of this authority states.
	frontProxyCA = "front-proxy-ca"
)

func (r Request) leaves() []leaf {
	user := func(name string, groups ...string) pkix.Name {
		return pkix.Name{CommonName: name, Organization: groups}
	}
	const local = config.KubeLocalAPI
	hosts := append([]string{
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local", "localhost",
		"127.0.0.1", "::1", r.serviceIP().String(),
	}, r.Hosts...)
	hosts = slices.Compact(slices.Sorted(slices.Values(hosts)))
	return []leaf{
		{file: "apiserver", authority: clusterCA, subject: user("kube-apiserver"), hosts: hosts},
		{file: "apiserver-kubelet-client", authority: clusterCA, subject: user("kube-apiserver-kubelet-client", "system:masters")},
		{file: "front-proxy-client", authority: frontProxyCA, subject: user("front-proxy-client")},
		{file: "check", authority: clusterCA, subject: user("drover:check")}, // any user may read /readyz
		{file: "controller-manager", authority: clusterCA, subject: user("system:kube-controller-manager"), server: local},
		{file: "scheduler", authority: clusterCA, subject: user("system:kube-scheduler"), server: local},
		{file: droverUser, authority: clusterCA, subject: user("drover", "system:masters"), server: local},
		{file: "admin", authority: clusterCA, subject: user("kubernetes-admin", "system:masters"), server: hostPort(r.Hosts[0], config.KubeAPIPort)},
	}
}

// Ensure makes what the folder lacks, and replaces the certificates that no longer
// fit the request or are near their end. It never replaces an authority, or the key
// of the service accounts or the Secrets, and writes nothing unless it can use all that is there.
// It returns the names of the files that it wrote.
func Ensure(dir string, r Request, now time.Time) ([]string, error) {
	if err := r.Check(); err != nil {
		return nil, err
	}
	f := &folder{dir: dir}
	authorities := map[string]identity{}
	for _, name := range []string{clusterCA, frontProxyCA} {
		authority, err := f.authority(name, r.leaves(), now)
		if err != nil {
			return nil, err
		}
		authorities[name] = authority
	}
	if err := f.encryption(r.Encrypt); err != nil {
		return nil, err
	}
	if err := f.signingKey(); err != nil {
		return nil, err
	}
	for _, l := range r.leaves() {
		authority := authorities[l.authority]
		id, err := f.identity(l.file)
		if err != nil || r.Renew || !l.fits(id.cert, authority.cert, now) {
			if id, err = l.issue(authority, now, r.Valid); err != nil {
				return nil, err
			}
			f.putIdentity(l.file, id)
		}
		if l.server != "" {
			f.put(l.file+".conf", kubeconfig(r.Cluster, l.server, authority, id), private)
		}
	}
	return f.commit()
}
