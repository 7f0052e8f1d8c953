package e2e

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/lab/labtest"
)

// The same balancer runs in drover and in HAProxy, and gets the same traffic and
// the same commands.
func TestAdminSocketAnswersAsHAProxyDoes(t *testing.T) {
	h := prepare(t, plan{size: 1, config: `
admin_socket: admin.sock
addresses: {front: 198.51.100.100}
balancers:
  web:
    listen: front:80
    limits: {connections: 100}
    backends:
      - {address: "$WEB", name: a, weight: 10, max_connections: 5}
      - {address: "127.0.0.1:1", name: b, weight: 3, backup: true}
`})
	n, theirs := h.nodes[0], h.Dir()+"/haproxy.sock"
	h.write("haproxy.cfg", fmt.Sprintf(`global
  stats socket %s level admin
defaults
  timeout connect 30s
  timeout client 1m
  timeout server 1m
listen web
  bind :80
  maxconn 100
  server a %s:8080 check inter 100ms weight 10 maxconn 5
  server b 127.0.0.1:1 check inter 100ms weight 3 backup
`, theirs, h.web.IP()))
	h.observer.Start("haproxy", "-db", "-f", h.Dir()+"/haproxy.cfg")
	h.start()
	h.settle()
	h.awaitStore(1, 0)
	haproxy := func(line string) string {
		conn, err := net.Dial("unix", theirs)
		if err != nil {
			return ""
		}
		defer conn.Close()
		fmt.Fprintln(conn, line)
		answer, _ := io.ReadAll(conn)
		return string(answer)
	}
	labtest.Eventually(t, "HAProxy to start", func() bool { return haproxy("show info") != "" })
	for _, to := range []fmt.Stringer{front, h.observer.IP(), front, h.observer.IP()} {
		conn, err := h.client.Dial(patiently(t), "tcp", to.String()+":80")
		must(t, err)
		fmt.Fprint(conn, "HEAD /readyz HTTP/1.0\r\n\r\n")
		_, err = io.ReadAll(conn)
		must(t, errors.Join(err, conn.Close()))
	}

	ours, _, _ := strings.Cut(n.admin("show stat"), "\n")
	if header := haproxy("show stat"); !strings.HasPrefix(header, strings.TrimSuffix(ours, ",")) {
		t.Errorf("the columns differ:\n%s\n%s", ours, header)
	}
	compared := []string{
		"# pxname", "svname", "scur", "stot", "bin", "bout", "status", "act", "bck", "sid", "type", "addr", "mode", "algo",
	}
	cells := func(stat string) (rows []string) {
		records, err := csv.NewReader(strings.NewReader(stat)).ReadAll()
		must(t, err)
		for _, record := range records[1:] {
			cell := func(name string) string { return record[slices.Index(records[0], name)] }
			var row []string
			for _, name := range compared {
				row = append(row, cell(name))
			}
			if cell("svname") != "BACKEND" {
				row = append(row, cell("slim"), cell("weight"))
			}
			if cell("status") != "MAINT" {
				row = append(row, strings.TrimPrefix(cell("check_status"), "* ")) // the star marks a check under way
			}
			rows = append(rows, strings.Join(row, ","))
		}
		return rows
	}
	for _, line := range []string{
		"get weight web/a", "set server web/a state drain", "disable server web/a", "set server web/a state ready",
		"set server web/a weight 50%;get weight web/a", "set weight web/a 7", "disable server web/b;enable server web/b",
		"set server web/a state drain;enable server web/a", "shutdown sessions server web/a", "shutdown sessions server web/c",
		"enable health web/a", "disable agent web/a", "enable agent web/a",
		"set server web/a weight 300", "set server web/a state off", "enable server a", "enable server web/c", "enable server www/a",
	} {
		if ours, theirs := n.admin(line), haproxy(line); ours != theirs {
			t.Errorf("%s: drover says %q, HAProxy %q", line, ours, theirs)
		}
		for ctx := patiently(t); ; time.Sleep(50 * time.Millisecond) {
			ours, theirs := cells(n.admin("show stat")), cells(haproxy("show stat"))
			if slices.Equal(ours, theirs) {
				break
			} else if ctx.Err() != nil {
				t.Fatalf("after %s, drover and HAProxy show:\n%s\n\n%s", line, strings.Join(ours, "\n"), strings.Join(theirs, "\n"))
			}
		}
	}
}
