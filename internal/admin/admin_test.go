package admin

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/lab/labtest"
	"drover/internal/lab/property"
)

func sample() api.Stats {
	return api.Stats{Node: "n1", Pools: []api.PoolStats{
		{Name: "web", Mode: "tcp", Clients: &api.ClientStats{Current: 3}, Backends: []api.BackendStats{
			{Name: "a", Address: netip.MustParseAddrPort("192.0.2.1:80"), Health: "up", Weight: 1},
		}},
		{Name: "web/shop", Mode: "http", Backends: []api.BackendStats{
			{Name: "both:80", Address: netip.MustParseAddrPort("192.0.2.2:80"), Admin: api.AdminMaint},
			{Name: "both:80", Address: netip.MustParseAddrPort("[2001:db8::2]:80")},
		}},
	}}
}

// fake is a node with the sample's statistics.
func fake(changed func(api.BackendRequest)) Node {
	return Node{
		Stats:  func(context.Context) (api.Stats, error) { return sample(), nil },
		Others: func(context.Context) ([]api.Stats, error) { return nil, errors.New("n2 does not answer") },
		Change: func(_ context.Context, req api.BackendRequest) (api.BackendResult, error) {
			changed(req)
			return api.BackendResult{}, nil
		},
	}
}

func TestCellsStayText(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		stats := sample()
		text := rapid.StringOf(rapid.SampledFrom([]rune("=+-@\t\r\n\x1b,;\" '\u00a0\u2028a"))).Draw(t, "text")
		stats.Pools[0].Backends[0].Reason, stats.Pools[0].Backends[0].Name = text, text
		var out strings.Builder
		if err := WriteCSV(&out, stats); err != nil {
			t.Fatal(err)
		}
		records, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
		if err != nil || len(records) != 7 || strings.Count(out.String(), "\n") != 7 || strings.ContainsAny(out.String(), "\";\t\r\x1b") {
			t.Fatalf("%v in:\n%s", err, out.String())
		}
		for _, cell := range records[2] {
			if strings.IndexAny(cell, "=+-@ ") == 0 {
				t.Fatalf("a spreadsheet would compute %q", cell)
			}
		}
	})
}

func tell(t *testing.T, path, input string) string {
	t.Helper()
	conn, err := net.Dial("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(labtest.Patience))
	_, _ = io.WriteString(conn, input)
	_ = conn.(*net.UnixConn).CloseWrite()
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

// socketAt returns a socket that has been told these settings once.
func socketAt(t *testing.T, node Node, settings config.AdminSocket) *Socket {
	s := NewSocket(node, nil)
	s.follow(t.Context(), settings)
	t.Cleanup(func() { s.follow(t.Context(), config.AdminSocket{}) })
	return s
}

func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "admin") // t.TempDir may be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "s")
}

func TestCommands(t *testing.T) {
	changes := make(chan api.BackendRequest, 10)
	settings := config.AdminSocket{Path: socketPath(t), Mode: 0o600}
	s := socketAt(t, fake(func(req api.BackendRequest) { changes <- req }), settings)
	for _, c := range []struct{ input, answer, change string }{
		{"show info", "CurrConns: 3\n", ""},
		{"show stat web:shop 4 2\n", ",\nweb:shop,[2001:db8::2]:80,0,0,", ""},
		{"show stat web:shop 4 1\n", "\nweb:shop,192.0.2.2:80,0,0,,", ""},
		{"show stat nope -1 -1\n", "No such proxy.", ""},
		{"show stat typed\n", "writes only CSV", ""},
		{"prompt\nget weight web/a\nquit\nshow info\n", "\n> 1 (initial 0)\n\n> ", ""},
		{"enable server web:shop/192.0.2.2:80\r\n", "\n", "web/shop 192.0.2.2:80 ready"},
		{"enable server web/a\n", "\n", ""},
		{"set server web/a addr 192.0.2.9\n", "only supports", ""},
		{"set weight web/a 99999999999999999999%\n", "Require <weight>", ""},
		{"shutdown sessions\n", "Unknown command", ""},
		{"disable server web/a" + strings.Repeat(" ", maxLine), "longer than", ""},
	} {
		answer, change := tell(t, settings.Path, c.input), ""
		if len(changes) > 0 {
			req := <-changes
			change = fmt.Sprint(req.Balancer, " ", req.Backend, " ", req.State)
		}
		if !strings.Contains(answer, c.answer) || change != c.change || strings.Contains(answer, "Name:") != (c.input == "show info") {
			t.Errorf("%.60q: answered %q and changed %q", c.input, answer, change)
		}
	}
	settings.ReadOnly, settings.Mode = true, 0o666
	s.follow(t.Context(), settings)
	file, _ := os.Stat(settings.Path)
	if answer := tell(t, settings.Path, "disable server web/a\n"); answer != "Permission denied\n\n" || len(changes) > 0 || file.Mode().Perm() != 0o666 {
		t.Errorf("read-only: answered %q, with mode %s", answer, file.Mode())
	}
}

func TestSocketLeavesOthersFilesAlone(t *testing.T) {
	settings := config.AdminSocket{Path: socketPath(t), Mode: 0o600}
	other, err := net.Listen("unix", settings.Path)
	if err != nil {
		t.Fatal(err)
	}
	s := socketAt(t, fake(nil), settings)
	warns := func(want string) {
		t.Helper()
		s.follow(t.Context(), settings)
		if got := fmt.Sprint(s.Warnings()); !strings.Contains(got, want) {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	warns("another program listens")
	other.(*net.UnixListener).SetUnlinkOnClose(false)
	other.Close()
	warns("[]")
	if err := errors.Join(os.Remove(settings.Path), os.WriteFile(settings.Path, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	warns("is not a socket")
}
