package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"

	"drover/internal/lab"
)

type server string

const (
	drover server = "drover"
	bind   server = "BIND"
)

func (s server) command(o options, dir string) *exec.Cmd {
	if s == bind {
		return exec.Command("taskset", "-c", "0", "named", "-g", "-n", "1", "-c", filepath.Join(dir, "named.conf"))
	}
	return exec.Command("taskset", "-c", "0", o.binary, "run", "--config", filepath.Join(dir, "drover.yaml"), "--data", filepath.Join(dir, "data"))
}

// reading is one run. CPU time and memory are those of all the server's processes.
type reading struct{ rate, lost, micros, startMillis, mebibytes, stolenPercent float64 }

// measure runs one server once, in a new lab.
func measure(ctx context.Context, dir string, o options, s server, records int) (r reading, err error) {
	if dir, err = os.MkdirTemp(dir, ""); err != nil {
		return r, err
	}
	l, err := lab.New(dir)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	host, err := l.AddHost("server")
	if err != nil {
		return r, err
	}
	client := host
	if o.bridge {
		if client, err = l.AddHost("client"); err != nil {
			return r, err
		}
	}
	if err := writeFiles(host, records); err != nil {
		return r, err
	}
	start := time.Now()
	process, err := host.Start(s.command(o, host.Dir()))
	if err != nil {
		return r, err
	}
	if err := awaitAnswer(ctx, client, host.IP(), fmt.Sprintf("host-%d.bench.example.", records-1)); err != nil {
		return r, fmt.Errorf("%w; its log:\n%s", err, process.Log())
	}
	r.startMillis = float64(time.Since(start).Milliseconds())

	time.Sleep(2 * time.Second) // for what else a server does when it starts
	before, _ := usage(host)
	stolenBefore := stolenSeconds()
	report, err := client.Run(exec.CommandContext(ctx, "taskset", "-c", "1", "dnsperf",
		"-s", host.IP().String(), "-d", filepath.Join(host.Dir(), "queries"), "-l", strconv.Itoa(o.seconds), "-q", strconv.Itoa(o.window), "-t", "1"))
	if err != nil {
		return r, err
	}
	after, memory := usage(host)
	r.stolenPercent = math.Round(100 * (stolenSeconds() - stolenBefore) / float64(o.seconds*runtime.NumCPU()))
	completed := figure(report, "Queries completed:")
	// Fast errors must not count as speed.
	if math.Abs(figure(report, "NOERROR")/completed-0.9) > 0.01 || figure(report, "NOERROR")+figure(report, "NXDOMAIN") != completed {
		return r, fmt.Errorf("the answers are not the expected ones:\n%s", report)
	}
	r.rate, r.lost = figure(report, "Queries per second:"), figure(report, "Queries lost:")
	r.micros, r.mebibytes = (after-before)*1e6/completed, memory
	return r, nil
}

func awaitAnswer(ctx context.Context, from *lab.Host, at netip.Addr, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	conn, err := from.Dial(ctx, "udp", netip.AddrPortFrom(at, 53).String())
	if err != nil {
		return err
	}
	defer conn.Close()
	for client := (dns.Client{Timeout: 20 * time.Millisecond}); ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeA), &dns.Conn{Conn: conn})
		if err == nil && len(reply.Answer) == 1 {
			return nil
		}
	}
	return errors.New("it does not answer")
}

// figure finds the number after a label. It is NaN if there is none.
func figure(text, label string) float64 {
	if m := regexp.MustCompile(label + `\s+([0-9.]+)`).FindStringSubmatch(text); m != nil {
		if n, err := strconv.ParseFloat(m[1], 64); err == nil {
			return n
		}
	}
	return math.NaN()
}

const ticksInSecond = 100

// stolenSeconds is the CPU time that a hypervisor has kept from this machine.
func stolenSeconds() float64 {
	stat, _ := os.ReadFile("/proc/stat") // a failure shows as NaN
	return figure(string(stat), `cpu(?:\s+\d+){7}`) / ticksInSecond
}

// usage adds up the host's processes.
func usage(host *lab.Host) (cpuSeconds, mebibytes float64) {
	pids, _ := host.PIDs() // a failure shows as 0
	for _, pid := range pids {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		_, rest, _ := strings.Cut(string(stat), ") ")
		if fields := strings.Fields(rest); len(fields) > 21 {
			number := func(i int) float64 { return figure(" "+fields[i], "") }
			cpuSeconds += (number(11) + number(12)) / ticksInSecond
			mebibytes += number(21) * float64(os.Getpagesize()) / (1 << 20)
		}
	}
	return cpuSeconds, mebibytes
}
