# What kubeadm must know to let workers join the control plane of kubernetes-long.yaml.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 198.51.100.100}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: k8s
kubernetesVersion: v1.34.0
controlPlaneEndpoint: 198.51.100.100:6443
networking: {podSubnet: 10.244.0.0/16, serviceSubnet: 10.96.0.0/16}
