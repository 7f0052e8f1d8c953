package health

import (
	"bufio"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/proxyproto"
)

// onceFrom is once for a check that connects from a lab host.
func onceFrom(t *testing.T, host *labtest.Host, check config.Check, target netip.AddrPort) (result Result) {
	host.Do(func() error {
		result = once(t, check, target)
		return nil
	})
	return result
}

func TestMariaDBBansNoCheck(t *testing.T) {
	labtest.Need(t, "mariadbd", "mariadb-install-db", "my_print_defaults")
	lab := labtest.New(t)
	db, node, scanner := lab.AddHost("db"), lab.AddHost("node"), lab.AddHost("scanner")
	dir, at := t.TempDir(), netip.AddrPortFrom(db.IP(), 3307)
	write := func(path, text string) {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	// It counts the errors only of hosts that have a name.
	write(db.Etc("hosts"), fmt.Sprintf("127.0.0.1 localhost\n%s node\n%s scanner\n", node.IP(), scanner.IP()))
	write(filepath.Join(dir, "init.sql"), "CREATE USER haproxy@'%';\n")
	common := []string{"--no-defaults", "--user=root", "--datadir=" + filepath.Join(dir, "data"), "--innodb-log-file-size=8M"}
	db.Run("mariadb-install-db", append(common, "--force", "--skip-test-db")...)
	db.Start("mariadbd", append(common, "--port=3307", "--max-connect-errors=20", "--proxy-protocol-networks="+node.IP().String(),
		"--init-file="+filepath.Join(dir, "init.sql"), "--socket="+filepath.Join(dir, "s"))...)
	login := quick(config.CheckMySQL)
	login.User = "haproxy"
	labtest.Eventually(t, "MariaDB passes", func() bool { return onceFrom(t, node, login, at).State == Up })

	labtest.Eventually(t, "a host that hangs up on the greeting is banned", func() bool {
		rude := quick(config.CheckTCP)
		rude.Steps = []config.Step{{Expect: "MariaDB"}}
		return strings.Contains(onceFrom(t, scanner, rude, at).Reason, "blocked")
	})
	for _, version := range []config.ProxyVersion{"", config.ProxyV1, config.ProxyV2} {
		check := quick(config.CheckTCP)
		check.SendProxy = version
		node.Do(func() error {
			probe, identifier := newProbe(check, at), NewIdentifier(check, at)
			for range 30 {
				if got := probe.run(t.Context()); got.State != Up || identifier.Identify(t.Context()) != Genuine {
					return fmt.Errorf("got %+v", got)
				}
				if err := Knock(t.Context(), at.String()); err != nil {
					return err
				}
				// Real checks are far enough apart for the server to greet.
				for wait := time.Now(); (!probe.isMySQL.Load() || !identifier.probe.isMySQL.Load()) && time.Since(wait) < greetingWait; {
					time.Sleep(time.Millisecond)
				}
			}
			return nil
		})
		expect(t, onceFrom(t, node, login, at), Up, "")
	}
}

func TestCheckNamesItselfInVersion1OfTheProxyHeader(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		host := labtest.New(t).AddHost("node")
		l := host.Listen("tcp", address)
		go func() {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			defer conn.Close()
			line, _ := bufio.NewReader(conn).ReadBytes('\n')
			header, _, _ := proxyproto.Parse(line)
			if header.Source == conn.RemoteAddr().(*net.TCPAddr).AddrPort() && header.Destination == addrOf(l) {
				fmt.Fprint(conn, "220 mail\r\n")
			}
		}()
		check := quick(config.CheckTCP)
		check.SendProxy, check.Steps = config.ProxyV1, []config.Step{{Expect: "220"}}
		expect(t, onceFrom(t, host, check, addrOf(l)), Up, "")
	}
}
