package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"strconv"
	"time"
)

const transfersName = "transfers"

// transfers moves large bodies with curl, and watches the worker's memory.
func (r *rig) transfers(ctx context.Context) error {
	worker, err := r.worker()
	if err != nil {
		return err
	}
	want, err := checksum(r.body())
	if err != nil {
		return err
	}
	listener, err := r.web.Listen("tcp", ":81")
	if err != nil {
		return err
	}
	server := &http.Server{Handler: http.HandlerFunc(r.serveTransfer)}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // a failure shows in curl
	before, err := memory(worker, "VmRSS")
	if err != nil {
		return err
	}
	r.results.Add("transfers/memory_before_mib", droverName, before)
	for _, way := range []struct{ name, version, url string }{
		{"http1", "--http1.1", r.url("http", droverBase+transferPort)},
		{"http1_tls", "--http1.1", r.url("https", droverBase+transferPort+1)},
		{"http2_tls", "--http2", r.url("https", droverBase+transferPort+1)},
	} {
		for _, direction := range []string{"up", "down"} {
			start := time.Now()
			got, err := r.curl(ctx, direction == "up", way.version, way.url)
			if err == nil && got != want {
				err = fmt.Errorf("the size and checksum are %q, not %q", got, want)
			}
			if err != nil {
				return fmt.Errorf("%s, %s: %w", way.name, direction, err)
			}
			r.results.Add(fmt.Sprintf("transfers/%s_%s_mib_per_s", way.name, direction), droverName, float64(r.size)/(1<<20)/time.Since(start).Seconds())
		}
		peak, err := memory(worker, "VmHWM")
		if err != nil {
			return err
		}
		r.results.Add(fmt.Sprintf("transfers/%s_peak_mib", way.name), droverName, peak)
	}
	return nil
}

// curl returns the size and checksum of what arrived.
func (r *rig) curl(ctx context.Context, up bool, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "curl", append(args, "-sSfk", "--noproxy", "*", "--max-time", "600")...)
	if up {
		cmd.Args, cmd.Stdin = append(cmd.Args, "-T", "-"), r.body()
		return r.client.Run(cmd)
	}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = r.client.Do(cmd.Start)
	}
	if err != nil {
		return "", err
	}
	sum, err := checksum(out)
	return sum, errors.Join(err, cmd.Wait())
}

func (r *rig) serveTransfer(w http.ResponseWriter, request *http.Request) {
	if request.Method == http.MethodGet {
		w.Header().Set("Content-Length", strconv.FormatInt(r.size, 10))
		_, _ = io.Copy(w, r.body()) // curl's checksum tells
	} else if sum, err := checksum(request.Body); err == nil {
		fmt.Fprint(w, sum)
	}
}

// body is the same random bytes each time.
func (r *rig) body() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), r.size) }

func checksum(body io.Reader) (string, error) {
	sum := crc32.NewIEEE()
	n, err := io.Copy(sum, body)
	return fmt.Sprintf("%d %08x", n, sum.Sum32()), err
}
