package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	bulkStreams = 4
	bulkBuffer  = 256 << 10
)

// serveBulk starts a backend that sends without end to whoever sends it a byte.
func (r *rig) serveBulk(ctx context.Context) error {
	listener, err := r.web.Listen("tcp", fmt.Sprint(":", backendBase+bulkPort))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	data := make([]byte, bulkBuffer)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				for _, err := conn.Read(make([]byte, 1)); err == nil; {
					_, err = conn.Write(data)
				}
			}()
		}
	}()
	return nil
}

// bulk downloads over a few connections in mode tcp.
func (r *rig) bulk(ctx context.Context) error {
	return inTurns(r.runs, r.serving(bulkPort), func(s *system) error {
		var (
			streams sync.WaitGroup
			total   atomic.Int64
			errs    [bulkStreams]error
		)
		end := time.Now().Add(r.length)
		for i := range errs {
			streams.Go(func() { errs[i] = r.download(ctx, s, end, &total) })
		}
		streams.Wait()
		r.results.Add("bulk/mib_per_s", s.name, float64(total.Load())/(1<<20)/r.length.Seconds())
		return errors.Join(errs[:]...)
	})
}

func (r *rig) download(ctx context.Context, s *system, end time.Time, total *atomic.Int64) error {
	conn, err := r.client.Dial(ctx, "tcp", s.at(bulkPort).String())
	if err != nil {
		return err
	}
	defer conn.Close()
	if err = conn.SetDeadline(end); err == nil {
		_, err = io.WriteString(conn, "?")
	}
	for buffer, n := make([]byte, bulkBuffer), 0; err == nil; total.Add(int64(n)) {
		n, err = conn.Read(buffer)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}
