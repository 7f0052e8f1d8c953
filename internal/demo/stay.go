package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"drover/internal/lab/traffic"
)

// more is what a demo that stays adds to the config. %q is the binary.
const more = `  shop:
    listen: front:8000
    mode: http
    backends: [{service: shop}]
labels: {n1: {zone: a}, n2: {zone: b}, n3: {zone: c}}
services:
  shop:
    replicas: 4
    command: [%q, demo, --replica, "${PORT}"]
    port: auto
    check: {http: /}
    spread: [zone, node]
dashboard:
  listen: front:9090
  users: {admin: {role: admin, password_file: admin.password}}
  tls: false # only this machine's loopback leads here
`

const (
	shopPort      = 8000
	dashboardPort = 9090
	// doorFD is where the isolated copy finds the listener on this machine's loopback.
	doorFD = 3
)

// openDoor listens on this machine's loopback, which the isolated copy cannot.
func openDoor(port uint16) (*os.File, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)})
	if err != nil {
		return nil, fmt.Errorf("%w; choose another port with --port", err)
	}
	defer listener.Close()
	return listener.File()
}

func takeDoor() (net.Listener, error) {
	file := os.NewFile(doorFD, "door")
	defer file.Close()
	return net.FileListener(file)
}

// stay adds a dashboard, tells how to work the cluster, and reports each move
// until ctx ends.
func (d *demo) stay(ctx context.Context) error {
	password := strings.ToLower(rand.Text()[:12])
	d.screen.step("Add zones, a service and the dashboard, with drover apply")
	d.screen.quote(fmt.Sprintf(more, filepath.Base(d.binary)))
	if err := d.grow(ctx, password); err != nil {
		return err
	}
	at := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(d.client.To.Addr(), port) }
	go traffic.Relay(d.door, d.client.From, at(dashboardPort))
	go browse(ctx, traffic.Client{From: d.client.From, To: at(shopPort), Timeout: time.Second}, 7)
	go browse(ctx, d.client, 13)
	d.screen.result("The dashboard is at %s", d.screen.strong("http://"+d.door.Addr().String()))
	d.screen.note("Log in as admin, with the password %s", password)

	d.screen.step("The cluster keeps running until you press Ctrl-C. In another terminal, try")
	d.screen.quote(fmt.Sprintf("export DROVER_DATA=%s\n%[2]s status\n%[2]s move front\n%[2]s events\n", d.nodes[0].DataDir(), d.binary))
	var last netip.Addr
	for sleepUntil(ctx, time.Now().Add(250*time.Millisecond)) == nil {
		if answer, err := d.client.Get(); err == nil && answer.Peer != last {
			last = answer.Peer
			d.screen.note("%s  the client is served through %s", time.Now().Format(time.TimeOnly), d.nameOf(last))
		}
	}
	return nil
}

// grow applies the larger config, as soon as the store takes it.
func (d *demo) grow(ctx context.Context, password string) (err error) {
	for _, n := range d.nodes {
		err = errors.Join(err,
			os.WriteFile(filepath.Join(n.Dir(), "admin.password"), []byte(password), 0o600),
			n.Configure(config+fmt.Sprintf(more, d.binary)))
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		_, err := d.nodes[0].CLI("apply", d.nodes[0].ConfigFile())
		if err == nil || sleepUntil(ctx, time.Now().Add(500*time.Millisecond)) != nil {
			return err
		}
	}
}

func (d *demo) nameOf(ip netip.Addr) string {
	for _, n := range d.nodes {
		if n.IP() == ip {
			return n.Name
		}
	}
	return ip.String()
}

// browse is a site's visitors, who come in waves. A larger length makes slower ones.
func browse(ctx context.Context, client traffic.Client, length float64) {
	for began := time.Now(); ctx.Err() == nil; {
		_, _ = client.Get() // the dashboard shows how it went
		t := time.Since(began).Seconds() / length
		perSecond := 24 + 12*math.Sin(t) + 5*math.Sin(2.7*t)
		_ = sleepUntil(ctx, time.Now().Add(time.Duration(float64(time.Second)/perSecond)))
	}
}

// Replica is the demo's service: a web server, until ctx ends.
func Replica(ctx context.Context, out io.Writer, port uint16) error {
	server := &http.Server{
		Addr: fmt.Sprint(":", port), ReadHeaderTimeout: time.Minute,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "the shop is open") }),
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	fmt.Fprintln(out, "the shop opens on port", port)
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
