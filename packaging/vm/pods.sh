# shellcheck shell=bash
# Sourced by the trial: Kubernetes under the unit, on a machine of its own.

# add_kubernetes ROOT puts the programs, containerd and one image on the disk. Nothing starts them.
add_kubernetes() {
  local program image=$work/image
  for program in kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl containerd containerd-shim-runc-v2 ctr runc; do
    cp -L "$(command -v $program)" "$1/usr/local/bin/"
  done
  # containerd looks for them in /opt/cni/bin.
  install -D -t "$1/usr/lib/cni" "$tools"/pods/usr/lib/cni/{bridge,host-local,loopback,portmap}
  sed 's|/usr/bin/containerd|/usr/local/bin/containerd|' "$(find "$tools/pods" -name containerd.service)" >"$1/etc/systemd/system/containerd.service"
  install -D -m 644 /dev/stdin "$1/etc/containerd/config.toml" <<'END'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab.example/busybox:1"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = true}
END
  install -D "$(command -v busybox)" "$image/root/bin/busybox"
  tar -C "$image/root" -cf "$image/layer.tar" .
  printf '{"architecture": "amd64", "os": "linux", "config": {"Cmd": ["/bin/busybox", "sleep", "9d"]}, "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' \
    "$(sha256sum <"$image/layer.tar" | cut -d' ' -f1)" >"$image/config.json"
  echo '[{"Config": "config.json", "RepoTags": ["lab.example/busybox:1"], "Layers": ["layer.tar"]}]' >"$image/manifest.json"
  tar -C "$image" -cf "$1/root/busybox.tar" manifest.json config.json layer.tar
}

k() { ssh -F "$work/ssh" k1 kubectl --kubeconfig /etc/drover/pki/admin.conf "$@"; }
pod_answers() { has k1 "busybox wget -qO- http://10.96.0.80:8080/mode" "^3777 7$"; }
pod_process() { on k1 "pgrep -f '^/bin/busybox httpd'"; }

pods() {
  local pid
  say "a pod runs under the unit, with swap, systemd's cgroups and two firewalls that forward nothing"
  nodes=(k1)
  memory=3072 cores=2 boot k1
  booted k1
  on k1 "busybox dd if=/dev/zero of=/swap bs=1M count=16 status=none && chmod 600 /swap && mkswap -q /swap && swapon /swap"
  on k1 "systemctl start firewalld && iptables -P FORWARD DROP && dpkg -i /var/tmp/new.deb >/dev/null"
  on k1 "systemctl start containerd && ctr -n k8s.io images import busybox.tar >/dev/null && systemctl stop containerd"
  on k1 "drover init /etc/drover --preset kubernetes --nodes 192.0.2.15 --address $front >/dev/null"
  # An emulated machine can stand still for longer than a leader's lease.
  on k1 "sed -i '/^kubernetes:/a\  cluster_dns: off\n  scheduler: {flags: {leader-elect: false}}\n  controller_manager: {flags: {leader-elect: false}}' /etc/drover/drover.yaml"
  on k1 "systemctl enable --now drover"
  eventually has k1 "drover status" "controller-manager *1 of 1"
  cat >"$work/pod.yaml" <<'END'
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  securityContext: {runAsUser: 5, fsGroup: 7}
  volumes: [{name: www, emptyDir: {medium: Memory}}]
  containers:
    - name: web
      image: lab.example/busybox:1
      volumeMounts: [{name: www, mountPath: /www}]
      command: [/bin/busybox, sh, -c, "/bin/busybox stat -c '%a %g' /www >/www/mode; echo serving; exec /bin/busybox httpd -f -p 8080 -h /www"]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {clusterIP: 10.96.0.80, type: NodePort, selector: {app: web}, ports: [{port: 8080, nodePort: 30080}]}
END
  apply() { k apply --validate=false -f - <"$work/pod.yaml"; }
  eventually apply
  eventually pod_answers
  eventually curl -fsS --noproxy '*' -m 10 http://192.0.2.15:30080/mode
  ip route add 10.244.0.0/16 via 192.0.2.15 # as another node has it
  eventually curl -fsS --noproxy '*' -m 10 "http://$(k get pod web -o 'jsonpath={.status.podIP}' </dev/null):8080/mode"
  eventually k logs web </dev/null
  on k1 "systemctl is-active -q 'drover-kubelet-*' && grep -q kubepods.slice /proc/$(pod_process)/cgroup && test -e /proc/sys/net/bridge"

  say "it outlives a restart of drover, and a killed replica leaves no kubelet behind"
  pid=$(pod_process)
  on k1 systemctl restart drover
  local kubelet
  kubelet=$(on k1 pgrep -x kubelet)
  on k1 "kill -KILL \$(pgrep -of '^/proc/self/exe kube-node kubelet')"
  eventually on k1 "test ! -e /proc/$kubelet && pgrep -x kubelet"
  eventually has k1 "drover status" "kubelet *1 of 1"
  [[ $(pod_process) == "$pid" ]] || die "the pod was restarted"

  say "a shutdown stops the kubelet before containerd, and the pod comes back with the machine"
  on k1 "printf '%s\n' '[Service]' 'ExecStop=/bin/sh -c \"echo kubelets: \$\$(pgrep -cx kubelet) >/var/tmp/order\"' |
    install -D -m 644 /dev/stdin /run/systemd/system/containerd.service.d/order.conf && systemctl daemon-reload"
  on k1 "touch /run/before && systemctl start --no-block --job-mode replace-irreversibly reboot.target" || true # it may hang up first
  log_out k1
  eventually on k1 "test ! -e /run/before"
  has k1 "cat /var/tmp/order" "^kubelets: 0$" || die "containerd stopped under a running kubelet"
  eventually pod_answers
}
