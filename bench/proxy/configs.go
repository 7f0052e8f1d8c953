package main

// Each proxy has its ports in a row, from its base.
const (
	nginxBase, droverBase, haproxyBase, kernelBase = 7000, 8000, 9000, 10000

	tcpPort, httpPort, tlsPort = 0, 1, 2
	// The transfers have two ports of drover's, and a backend of their own.
	transferPort = 3
	bulkPort     = 5

	// backendBase makes the backend's own ports fit that order.
	backendBase = 80
)

// The standby is there to take the kernel path's copies, so that their cost counts.
const droverConfig = `cluster: bench
nodes: [$PROXY, $STANDBY]
secret_file: secret
election: {heartbeat: 200ms, down_after: 3s}
addresses:
  front: {ip: $FRONT, prefer: [proxy]}
balancers:
  tcp: {listen: ":8000", backends: ["$WEB:80"]}
  http: {listen: [":8001", ":8002"], mode: http, tls: {cert: $CERT, ports: 8002}, backends: ["$WEB:80"]}
  transfers: {listen: [":8003", ":8004"], mode: http, tls: {cert: $CERT, ports: 8004}, backends: ["$WEB:81"]}
  bulk: {listen: ":8005", backends: ["$WEB:85"]}
  kernel: {listen: "front:10000", path: kernel, backends: ["$WEB:80"]}
  kernel-bulk: {listen: "front:10005", path: kernel, backends: ["$WEB:85"]}
`

const haproxyDefaults = `global
  maxconn $MAXCONN
defaults
  timeout connect 2s
  timeout client 10m
  timeout server 10m
`

// haproxyConfig sends the backend the same headers as drover does by default, and
// splices bulk data as drover does.
const haproxyConfig = haproxyDefaults + `global
  maxpipes 32
listen tcp
  bind :9000
  server web $WEB:80 check
listen http
  mode http
  bind :9001
  bind :9002 ssl crt $CERT
  http-reuse always
  option forwardfor
  http-request set-header X-Forwarded-Proto http
  http-request set-header X-Forwarded-Host %[req.hdr(host)]
  http-request set-header X-Forwarded-Port %[dst_port]
  server web $WEB:80 check
listen bulk
  bind :9005
  option splice-auto
  server web $WEB:85 check
`

// nginxConfig does the same, as far as nginx can: it has no active checks.
const nginxConfig = `$STREAM
user root;
daemon off;
pid $DIR/nginx.pid;
worker_processes auto;
worker_rlimit_nofile $DESCRIPTORS;
events { worker_connections $DESCRIPTORS; }
stream {
  server { listen 7000 reuseport; proxy_pass $WEB:80; }
  server { listen 7005 reuseport; proxy_pass $WEB:85; }
}
http {
  access_log off;
  client_body_temp_path $DIR;
  proxy_temp_path $DIR;
  fastcgi_temp_path $DIR;
  uwsgi_temp_path $DIR;
  scgi_temp_path $DIR;
  keepalive_requests 1000000;
  keepalive_timeout 10m;
  upstream web { server $WEB:80; keepalive 128; keepalive_requests 1000000; }
  server {
    listen 7001 reuseport;
    listen 7002 ssl reuseport;
    ssl_certificate $CERT;
    ssl_certificate_key $CERT;
    ssl_protocols TLSv1.3;
    location / {
      proxy_pass http://web;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_set_header X-Forwarded-For $remote_addr;
      proxy_set_header X-Forwarded-Proto $scheme;
      proxy_set_header X-Forwarded-Host $http_host;
      proxy_set_header X-Forwarded-Port $server_port;
    }
  }
}
`

const hello = "Hello, world"

// backendConfig makes another HAProxy the backend, as the cheapest server at hand.
const backendConfig = haproxyDefaults + `global
  nbthread 1
frontend web
  mode http
  bind :80
  http-request return status 200 content-type text/plain string "` + hello + `"
`
