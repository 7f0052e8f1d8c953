package e2e

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"drover/internal/lab/labtest"
)

func TestReplicasAndTheirLogsOutliveTheKeeper(t *testing.T) {
	labtest.Need(t, "busybox")
	h := prepare(t, plan{config: `
addresses: {front: 198.51.100.100}
balancers: {web: {listen: "front:80", backends: {service: web}}}
services:
  web:
    replicas: 2
    replace_after: 1h
    user: root
    port: auto
    command:
      - sh
      - -c
      - echo $$ >>$DIR/started; printf '\033[2Jhello from ${NODE}\n'; echo ${NODE} >index.html;
        tail -F $DIR/say 2>/dev/null & exec busybox httpd -f -p ${PORT}`})
	h.write("say", "")
	h.start()
	h.awaitStore(3, 0)
	replicas := h.nodes[0].readyReplicas("web", 2)
	started := h.read("started")
	var busy []*node
	for _, r := range replicas {
		busy = append(busy, h.nodes[slices.IndexFunc(h.nodes, func(n *node) bool { return n.Name == r.Node })])
		h.page("http://198.51.100.100/", "", r.Node)
	}
	idle := h.except(busy...)[0]
	says(t, idle.cli("logs", "web"), `| \x1b[2Jhello from `+busy[0].Name, `| \x1b[2Jhello from `+busy[1].Name)
	says(t, idle.refuses("logs", "wbe"), `no service is named "wbe"`, "web")
	out, err := os.Create(h.Dir() + "/followed")
	must(t, err)
	defer out.Close()
	follow := exec.Command(binary(), "logs", "-f", "web", "--data", idle.drover.DataDir())
	follow.Stdout = out
	_, err = idle.Host.Host.Start(follow)
	must(t, err)

	busy[0].kill()
	h.write("say", "while away\n")
	busy[0].start()
	h.awaitStore(3, 0)
	busy[1].cli("upgrade")
	h.awaitStore(3, 0)
	busy[1].stop()
	busy[1].start()
	h.awaitStore(3, 0)
	idle.readyReplicas("web", 2)
	for _, n := range busy {
		h.page("http://198.51.100.100/", "", n.Name)
		labtest.Eventually(t, "the follower to show the line of "+n.Name, func() bool {
			return strings.Contains(h.read("followed"), n.Name+" | while away")
		})
	}
	if now, followed := h.read("started"), h.read("followed"); now != started || strings.Count(followed, "hello from") != 2 {
		t.Errorf("the processes %q became %q, or lines were repeated:\n%s", started, now, followed)
	}
}

func TestOnlyReadyReplicasAnswerForTheirService(t *testing.T) {
	h := prepare(t, plan{config: `
addresses: {front: 198.51.100.100}
dns: {listen: "front:53", zones: {lab.example: }}
services:
  db:
    replicas: 2
    user: root
    ports: {sql: 5432, peer: 5433}
    command: [sh, -c, "echo ${HOST} of ${PEERS}; exec sleep 600"]
    check: {command: [test, -e, "$DIR/${NAME}"], interval: 100ms}`})
	h.write("db-1", "")
	h.start()
	h.awaitStore(3, 0)
	h.nodes[0].readyReplicas("db", 1)
	var ips []string
	for _, r := range h.nodes[0].status().Services[0].Replicas {
		ips = append(ips, h.nodes[slices.IndexFunc(h.nodes, func(n *node) bool { return n.Name == r.Node })].IP().String())
	}
	h.awaitDig(h.client, front, ips[0], "0.db.lab.example")
	h.awaitDig(h.client, front, ips[1], "db.lab.example")
	h.awaitDig(h.client, front, "0 1 5433 1.db.lab.example.", "_peer._tcp.db.lab.example", "SRV")
	says(t, h.nodes[0].cli("logs", "db"), "1.db.lab.example of 0.db.lab.example,1.db.lab.example")

	h.write("db-0", "")
	must(t, os.Remove(h.Dir()+"/db-1"))
	h.awaitDig(h.client, front, "0 1 5432 0.db.lab.example.", "db.lab.example", "SRV")
	h.awaitDig(h.client, front, ips[0], "db.lab.example")
	h.awaitDig(h.client, front, ips[1], "1.db.lab.example")
}
