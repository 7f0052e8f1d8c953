// Package kube talks to a Kubernetes API server: credentials, typed clients for
// the few resources that drover uses, and mirrors of them.
//
// It keeps to narrow packages of client-go. The full clientset and the informer
// factory would register every API group in every drover process.
package kube

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// LoadFile reads a kubeconfig. An empty context is the file's current one.
func LoadFile(path, context string) (*rest.Config, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	cfg, err := Load(data, filepath.Dir(path), context)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return cfg, nil
}

// Load reads a kubeconfig whose relative paths start at dir.
func Load(data []byte, dir, context string) (*rest.Config, error) {
	file, err := clientcmd.Load(data)
	if err != nil {
		return nil, fmt.Errorf("not a kubeconfig: %w", err)
	}
	if context == "" {
		context = file.CurrentContext
	}
	switch chosen := file.Contexts[context]; {
	case len(file.Contexts) == 0:
		return nil, errors.New("not a kubeconfig: it has no contexts")
	case context == "":
		return nil, errors.New("the kubeconfig has no current-context; set one with `kubectl config use-context`")
	case chosen == nil:
		return nil, fmt.Errorf("the kubeconfig has no context %q", context)
	case file.Clusters[chosen.Cluster] == nil:
		return nil, fmt.Errorf("the kubeconfig has no cluster %q, which its context %q names", chosen.Cluster, context)
	case chosen.AuthInfo != "" && file.AuthInfos[chosen.AuthInfo] == nil:
		return nil, fmt.Errorf("the kubeconfig has no user %q, which its context %q names", chosen.AuthInfo, context)
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := clientcmd.ResolvePaths(clientcmd.GetConfigFileReferences(file), dir); err != nil {
		return nil, err
	}
	return clientcmd.NewNonInteractiveClientConfig(*file, context, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
}

// Find looks for credentials where kubectl does: in the file at path if that is
// not empty, and else in $KUBECONFIG, ~/.kube/config, or a pod's service account.
func Find(path, context string) (*rest.Config, error) {
	if path != "" {
		return LoadFile(path, context)
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil // they would write to the home folder
	overrides := &clientcmd.ConfigOverrides{CurrentContext: context}
	cfg, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("found no kubeconfig: give --kubeconfig FILE, set KUBECONFIG, or run in a pod with a service account")
	}
	return cfg, err
}
