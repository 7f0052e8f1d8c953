package node

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"drover/internal/config"
	"drover/internal/kube"
)

const kubeconfigFile = "node.kubeconfig"

// Settings are the cluster's settings for its nodes, and this node's place in it.
type Settings struct {
	config.KubeNode
	Name    string // the Node's
	Address netip.Addr
	Member  bool   // not a worker
	Dir     string // has the settings' files, and takes those that the agent makes
}

// LoadSettings reads the files in the working folder.
func LoadSettings(machine string, address netip.Addr, member bool) (s Settings, err error) {
	s = Settings{Name: kube.NodeName(machine), Address: address, Member: member}
	if s.Dir, err = os.Getwd(); err != nil {
		return s, err
	}
	data, err := os.ReadFile(s.path(config.KubeNodeFile))
	if err != nil {
		return s, err
	}
	return s, json.Unmarshal(data, &s.KubeNode)
}

func (s Settings) path(name string) string { return filepath.Join(s.Dir, name) }

// expand fills in the variables that mean the same on a member and a worker.
func (s Settings) expand(text string) string {
	return config.Expand(text, map[string]string{config.EnvNode: s.Name, config.EnvAddress: s.Address.String(), config.EnvFiles: s.Dir})
}

// writeKubeconfig names the kubelet's certificate by its path, so that each user of the
// file follows its rotation. The floating address serves on while this node's keeper is down.
func (s Settings) writeKubeconfig() (path string, err error) {
	const name = "drover"
	certificate := filepath.Join(certDir, clientCertificate)
	path = s.path(kubeconfigFile)
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + s.API.String(), CertificateAuthority: s.path(config.KubeAuthorityFile)}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificate: certificate, ClientKey: certificate}},
	}, path)
}

func (s Settings) client() (*kube.Client, error) {
	path, err := s.writeKubeconfig()
	if err != nil {
		return nil, err
	}
	credentials, err := kube.LoadFile(path, "")
	if err != nil {
		return nil, err
	}
	return kube.New(credentials)
}
