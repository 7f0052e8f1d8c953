package kubepki

import (
	"cmp"
	"net/url"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
)

// Continuing fills in what the request leaves out from what a folder has.
func (r Request) Continuing(dir string) Request {
	cluster, hosts := (&folder{dir: dir}).names()
	r.Cluster = cmp.Or(r.Cluster, cluster, "k8s")
	if len(r.Hosts) == 0 {
		r.Hosts = hosts
	}
	return r
}

// names returns the cluster's name, and the API's hosts with the administrator's first.
func (f *folder) names() (cluster string, hosts []string) {
	admin, err := clientcmd.LoadFromFile(f.path("admin.conf"))
	if err != nil || admin.Clusters[admin.CurrentContext] == nil {
		return "", nil
	}
	server, err := url.Parse(admin.Clusters[admin.CurrentContext].Server)
	id, unread := f.identity("apiserver")
	if err != nil || unread != nil {
		return admin.CurrentContext, nil
	}
	hosts = slices.Concat([]string{server.Hostname()}, id.cert.DNSNames)
	for _, ip := range id.cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return admin.CurrentContext, hosts
}
