// Package certs makes TLS configs, and keeps them in step with their files.
package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"drover/internal/config"
)

// interval is the time between looks at the files.
const interval = time.Second

// Follower follows files until its context ends. Handshakes run on loops, which
// must not wait for a disk, so they only load what it has prepared.
type Follower struct {
	Context context.Context
	// Report is told of each change on disk: err is why it was not taken.
	Report func(path string, err error)
}

// follow returns what parse makes of the files. While they do not parse, as when
// a certificate has been written and its key not yet, the last good value stays.
func follow[T any](f Follower, parse func(data [][]byte) (*T, error), files ...*config.File) *atomic.Pointer[T] {
	live, seen := make([]*config.LiveFile, len(files)), make([][]byte, len(files))
	for i, file := range files {
		live[i], seen[i] = file.Watch(), file.Data
	}
	current := new(atomic.Pointer[T])
	first, _ := parse(seen) // the config has been checked
	current.Store(first)
	look := func() (changed bool, err error) {
		for i, file := range live {
			data := file.Bytes()
			changed, seen[i] = changed || !bytes.Equal(data, seen[i]), data
		}
		if !changed {
			return false, nil
		}
		next, err := parse(seen)
		if err == nil {
			current.Store(next)
		}
		return true, err
	}
	changed, err := look()
	go func() {
		for {
			if changed {
				f.Report(files[0].Path, err)
			}
			select {
			case <-f.Context.Done():
				return
			case <-time.After(interval):
				changed, err = look()
			}
		}
	}()
	return current
}

func (f Follower) keyPair(pair config.KeyPair) *atomic.Pointer[tls.Certificate] {
	return follow(f, func(data [][]byte) (*tls.Certificate, error) {
		certificate, err := tls.X509KeyPair(data[0], data[1])
		if err != nil {
			return nil, fmt.Errorf("with the key %s: %w", pair.Key.Path, err)
		}
		return &certificate, nil
	}, pair.Cert, pair.Key)
}

func (f Follower) authorities(file *config.File) *atomic.Pointer[x509.CertPool] {
	return follow(f, func(data [][]byte) (*x509.CertPool, error) {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(data[0]) {
			return pool, errors.New("it holds no certificate")
		}
		return pool, nil
	}, file)
}
