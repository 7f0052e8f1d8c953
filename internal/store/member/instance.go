package member

import (
	"net/url"
	"strings"
)

// Instance names one copy of the data on one node, as NODE-ID.RANDOM. A node that
// loses its data takes a new instance, so it can never vote twice in one term.
type Instance string

// NewInstance makes an instance from a node's ID and a random word.
func NewInstance(node, random string) Instance { return Instance(node + "." + random) }

// Node is the ID of the instance's node.
func (s Instance) Node() string {
	node, _, _ := strings.Cut(string(s), ".")
	return node
}

// socket is where etcd dials to reach the instance, in the working folder.
func (s Instance) socket() string { return string(s) + ":0" }

func (s Instance) url() url.URL { return url.URL{Scheme: "unix", Host: s.socket()} }

// InstanceOf returns the instance behind a member's peer URL.
func InstanceOf(peerURL string) Instance {
	return Instance(strings.TrimSuffix(strings.TrimPrefix(peerURL, "unix://"), ":0"))
}
