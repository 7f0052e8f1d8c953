package config

// nodeComponents are the services that run pods.
func (c *KubeCluster) nodeComponents() []component { return nil }
