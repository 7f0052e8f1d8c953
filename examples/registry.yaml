# An image registry behind a floating address, and containers that run from it.
# The nodes need Debian's docker-registry, and Podman or Docker.
#
#   podman push --tls-verify=false IMAGE 198.51.100.100:5000/hello:1
#   drover scale hello 2
#
# This registry has no TLS and no passwords, so each engine must be told to allow
# it: `insecure = true` in Podman's registries.conf.

cluster: lab
nodes: [198.51.100.11, 198.51.100.12, 198.51.100.13]
secret_file: secret

addresses:
  front: 198.51.100.100

services:
  registry:
    command: [docker-registry, serve, "${FILES}/config.yml"]
    files: {config.yml: registry-config.yml}
    env:
      REGISTRY_HTTP_ADDR: ":${PORT}"
      REGISTRY_STORAGE_FILESYSTEM_ROOTDIRECTORY: "${DATA_DIR}"
    port: auto
    check: {http: /v2/}
    data: true # the images are on one node, and wait for it if it fails
  hello:
    replicas: 0 # until the image has been pushed
    image: 198.51.100.100:5000/hello:1 # any image with busybox
    command: [busybox, httpd, -f, -p, "${PORT}", -h, /www]
    files: {/www/index.html: index.html}
    port: auto
    check: {http: /}
    resources: {cpu: 0.25, memory: 64MiB}
    stop_timeout: 0 # busybox ignores SIGTERM in a container

balancers:
  registry: {listen: front:5000, backends: [{service: registry}]}
  hello: {listen: front:80, backends: [{service: hello}]}
