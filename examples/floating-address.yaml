# One address that stays up: it moves to another node when its holder fails, or
# when the web server on its holder stops answering.

cluster: web
nodes: [192.0.2.11, 192.0.2.12, 192.0.2.13]
secret_file: secret

addresses:
  front:
    ip: 192.0.2.100
    check: {http: "http://127.0.0.1:80/healthz"}
