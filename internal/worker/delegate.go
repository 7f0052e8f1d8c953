package worker

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"time"

	"drover/internal/balancer/kernel"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/shortage"
	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

const (
	// A request that fails is repeated after these pauses, and twice as long each time.
	firstPause, lastPause = 100 * time.Millisecond, 2 * time.Second
	// askTimeout bounds a request that holds something up, to a keeper that may be frozen.
	askTimeout = 20 * time.Second

	// fileFresh is how long the keeper's word on a file stands.
	fileFresh = 250 * time.Millisecond
	// A check waits this long for that word: well under its timeout, but for the first time.
	filePatience, firstFilePatience = 50 * time.Millisecond, 5 * time.Second
)

// delegate leaves the commands and the files of checks to the keeper.
type delegate struct {
	keeper protocol.Line
	files  map[string]*keptFile // by path
}

var _ health.Delegate = (*delegate)(nil)

func delegateChecks(keeper protocol.Line, cfg *config.Config) {
	d := &delegate{keeper: keeper, files: map[string]*keptFile{}}
	for _, check := range cfg.BackendChecks() {
		check.Delegate = d
		for _, file := range check.Files() {
			d.files[file.Path] = &keptFile{keeper: keeper, path: file.Path, data: file.Data, digest: config.DigestOf(file.Data)}
		}
	}
}

// Try asks again for a while, as a keeper drops requests when it executes its successor.
// A command that could not be run says nothing of the backend.
func (d *delegate) Try(ctx context.Context, check config.Check, backend netip.AddrPort) health.Result {
	run := protocol.CheckRun{Command: protocol.CommandDigest(check.Command), Timeout: check.Timeout, Backend: backend}
	for pause := firstPause; ; pause *= 2 {
		result, err := protocol.RunCheck.Ask(ctx, d.keeper, run)
		if err == nil {
			return result
		}
		if pause > lastPause || !wakeup.Sleep(ctx, pause) {
			return health.Result{Lacks: cmp.Or(shortage.Of(err), shortage.Memory)} // why else would no process start
		}
	}
}

func (d *delegate) Read(file *config.File) []byte { return d.files[file.Path].read() }

// A keptFile is one that the keeper reads.
type keptFile struct {
	keeper protocol.Line
	path   string

	mu       sync.Mutex
	data     []byte
	digest   config.Digest
	asking   context.Context // ends with the answer, or with the patience; nil before the first read
	pending  bool
	answered time.Time
}

// read returns the last content known if the keeper is slow, which is no fault of a backend.
func (f *keptFile) read() []byte {
	f.mu.Lock()
	if !f.pending && time.Since(f.answered) > fileFresh {
		patience := filePatience
		if f.asking == nil {
			patience = firstFilePatience
		}
		ctx, done := context.WithTimeout(context.Background(), patience)
		f.asking, f.pending = ctx, true
		go f.refresh(f.digest, done)
	}
	asking := f.asking
	f.mu.Unlock()
	<-asking.Done()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.data
}

func (f *keptFile) refresh(known config.Digest, done func()) {
	defer done()
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	data, err := protocol.ReadFile.Ask(ctx, f.keeper, protocol.FileVersion{Path: f.path, Digest: known})
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil && data != nil {
		f.data, f.digest = data, config.DigestOf(data)
	}
	f.pending, f.answered = false, time.Now()
}

// keptKernel is the kernel path's privileges, by way of the keeper.
type keptKernel struct{ keeper protocol.Line }

// Load has no limit of its own, as it holds nothing up.
func (k keptKernel) Load(build kernel.Build) (kernel.Equipment, error) {
	return protocol.LoadKernel.Ask(context.Background(), k.keeper, build)
}

func (k keptKernel) Attach(links []uint32) error {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	_, err := protocol.AttachKernel.Ask(ctx, k.keeper, links)
	return err
}

func (k keptKernel) Unload() error {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	_, err := protocol.UnloadKernel.Ask(ctx, k.keeper, protocol.Nothing{})
	return err
}
