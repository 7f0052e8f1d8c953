# A web service that answers for every name under apps.lab.example. The nodes
# need busybox.

cluster: lab
nodes: [198.51.100.11, 198.51.100.12, 198.51.100.13]
secret_file: secret

addresses:
  front: 198.51.100.100

services:
  web:
    replicas: 3
    command: [busybox, httpd, -f, -p, "${PORT}"] # serves its working folder, ${FILES}
    files: {index.html: index.html} # change the file and apply: the replicas are replaced one by one
    port: auto
    check: {http: /}

balancers:
  router:
    listen: front:80
    mode: http
    routes:
      - host: "*.apps.lab.example"
        backends: [{service: web}]

dns:
  listen: front:53
  zones:
    lab.example:
      names: {"*.apps": front}
