package config

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// checkExcerpt holds that a worker arrives at what its keeper has. It returns the excerpt as it travels.
func checkExcerpt(t *testing.T, bundle Bundle) []byte {
	t.Helper()
	whole, err := Parse(bundle, "/etc/drover")
	if err != nil {
		t.Fatal(err)
	}
	excerpt, err := whole.Excerpt(bundle, "/etc/drover")
	if err != nil {
		t.Fatalf("%s has no excerpt: %v", bundle.Main, err)
	}
	encoded, _ := json.Marshal(excerpt) // else reading it fails
	var received Excerpt
	if err := json.Unmarshal(encoded, &received); err != nil {
		t.Fatal(err)
	}
	part, err := received.Parse("/etc/drover")
	if err != nil {
		t.Fatal(err)
	}
	if got, want := servedBy(part), servedBy(whole); !reflect.DeepEqual(got, want) {
		t.Fatalf("the excerpt of\n%s\ngives %+v,\nnot %+v", bundle.Main, got, want)
	}
	return encoded
}

// served is what a worker uses of a config.
type served struct {
	Nodes      Nodes
	Addresses  []Address
	Balancers  []Balancer
	DNS        *DNS
	Ports      map[string][]ServicePort
	Kubernetes Kubernetes
}

func servedBy(c *Config) served {
	s := served{Nodes: c.Nodes, Balancers: c.Balancers, DNS: c.DNS, Ports: map[string][]ServicePort{}}
	for _, a := range c.Addresses {
		s.Addresses = append(s.Addresses, Address{Name: a.Name, IPs: a.IPs, Interface: a.Interface, Interfaces: a.Interfaces, Where: a.Where})
	}
	for _, service := range c.Services {
		s.Ports[service.Name] = service.Ports
	}
	if c.Kubernetes != nil {
		s.Kubernetes = *c.Kubernetes
		s.Kubernetes.Kubeconfig, s.Kubernetes.Cluster = nil, nil
	}
	return s
}

func TestAnExcerptHasOnlyTheCredentialsOfBalancers(t *testing.T) {
	cert, key := newKeyPair(t)
	pair := []byte(cert + key)
	encoded := checkExcerpt(t, Bundle{
		Main: []byte(`
cluster: lab
nodes: 3
secret_file: secret
addresses:
  front:
    ip: 192.0.2.100
    vrrp: {id: 7, version: 2, multicast: true, password: PRIVATE1}
    notify: [/bin/notify, PRIVATE2]
    check: {https: "localhost:443/", ca: address.pem, token_file: address.token}
kubernetes: {kubeconfig: kubeconfig}
services:
  db:
    command: [db, --password=PRIVATE3]
    env: {PASSWORD: PRIVATE4, LISTEN: &listen "front:443"}
    files: {db.conf: db.conf}
    port: auto
webhook: https://chat.example/PRIVATE5
dashboard: {listen: ":8443", tls: {cert: board.pem, key: board.pem}, users: {ann: {password_file: ann.password}}}
balancers:
  web: {listen: *listen, tls: {certificates: site.pem}, backends: [{service: db}]}
`),
		Files: map[string][]byte{
			"site.pem": pair, "board.pem": pair, "address.pem": pair, "address.token": []byte("token"),
			"kubeconfig": []byte("clusters: []"), "db.conf": []byte("x"), "ann.password": []byte("a long password"),
		},
	})
	var excerpt Excerpt
	if err := json.Unmarshal(encoded, &excerpt); err != nil {
		t.Fatal(err)
	}
	if files := slices.Sorted(maps.Keys(excerpt.Files)); !slices.Equal(files, []string{"site.pem"}) {
		t.Errorf("it has the files %v", files)
	}
	if strings.Contains(string(encoded), "PRIVATE") {
		t.Errorf("it is %s", encoded)
	}
}
