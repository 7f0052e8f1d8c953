package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drover/internal/config"
	"drover/internal/disk"
	"drover/internal/kube"
	"drover/internal/kube/enrol"
	"drover/internal/wakeup"
)

const (
	// WorkerFile is a worker's, in place of the config.
	WorkerFile   = "worker.json"
	workerFormat = 1

	// workerDir has a folder of files for each service.
	workerDir = StateDir + "/worker"
	// workerSettingsFile has the last settings that have worked here.
	workerSettingsFile = StateDir + "/worker-settings.json"

	settingsTopic = "settings"
	// New settings have trialTime to work for provenAfter. Those that fail get another trial after retrialAfter.
	trialTime, provenAfter, retrialAfter = 90 * time.Second, 10 * time.Second, 10 * time.Minute
)

// Worker is what a machine has learnt by joining. It holds no secret.
type Worker struct {
	Format    int            `json:"format"`
	Name      string         `json:"name"`
	Address   netip.Addr     `json:"address,omitzero"` // zero: the one from which it reaches the API
	API       netip.AddrPort `json:"api"`
	Authority string         `json:"authority"`
}

// follower keeps a worker's services on the cluster's settings.
type follower struct {
	Worker
	*problems
	log      *slog.Logger
	good     enrol.WorkerSettings // zero until the API has first answered
	services map[string]*service
}

// RunWorker does for a worker what the keeper does for a member: it runs the services kubelet
// and kube-proxy, until ctx ends. It calls started once it has read its files.
func RunWorker(ctx context.Context, log *slog.Logger, file string, started func()) error {
	f := &follower{log: log, services: map[string]*service{}}
	if err := errors.Join(disk.Load(file, workerFormat, &f.Worker), disk.Load(workerSettingsFile, enrol.SettingsFormat, &f.good)); err != nil {
		return err
	}
	held, err := lock(workerLock)
	if err != nil {
		return err
	}
	defer held.Close()
	client, err := f.connect()
	if err != nil {
		return err
	}
	defer client.Close()
	log.Info("running as a Kubernetes worker", "node", f.Name, "api", f.API)
	started()

	changed := make(chan struct{}, 1)
	stored := kube.NewMirror(client.Secrets(metav1.NamespaceSystem), kube.MirrorOptions[*corev1.Secret]{Changed: changed, Fields: "metadata.name=" + enrol.SettingsName})
	f.problems = newProblems(log, client, f.Name)
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { stored.Run(ctx) })
	running.Go(func() { f.publish(ctx) })
	f.run(ctx, f.good)
	defer f.run(ctx, enrol.WorkerSettings{})
	f.follow(ctx, stored, changed)
	return nil
}

func (f *follower) connect() (*kube.Client, error) {
	s := Settings{KubeNode: config.KubeNode{API: f.API}, Name: f.Name, Dir: workerDir}
	if err := save(s.path(config.KubeAuthorityFile), []byte(f.Authority)); err != nil {
		return nil, err
	}
	if err := s.ensureCertificate(certDir, time.Now()); err != nil {
		return nil, err
	}
	return s.client()
}

func (f *follower) follow(ctx context.Context, stored *kube.Mirror[*corev1.Secret], changed <-chan struct{}) {
	var failed enrol.WorkerSettings
	var failedAt time.Time
	for reached := true; wakeup.Wait(ctx, changed, 5*time.Second); {
		err := stored.Err()
		if err != nil && reached {
			f.log.Warn("cannot reach the API; pods that run go on", "error", err)
		}
		reached = err == nil
		for _, secret := range stored.List() {
			wanted, err := enrol.ReadSettings(secret)
			switch {
			case err != nil || reflect.DeepEqual(wanted, f.good):
			case reflect.DeepEqual(wanted, failed) && time.Since(failedAt) < retrialAfter:
				continue
			default:
				if err = hasPrograms(wanted); err != nil {
					break
				}
				if err = f.try(ctx, wanted); err != nil {
					failed, failedAt = wanted, time.Now()
				}
			}
			if err != nil {
				err = fmt.Errorf("it does not follow the cluster's settings: %w", err)
			}
			if ctx.Err() == nil {
				f.Report(settingsTopic, err)
			}
		}
	}
}

func hasPrograms(settings enrol.WorkerSettings) error {
	for name := range settings.Services {
		node, err := settings.Node(name)
		if err == nil {
			_, err = Settings{KubeNode: node}.program(name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// try runs new settings, and goes back to the former if they do not work on this machine.
func (f *follower) try(ctx context.Context, wanted enrol.WorkerSettings) error {
	f.log.Info("taking up the cluster's settings")
	f.run(ctx, wanted)
	if f.good.Format > 0 {
		if err := f.prove(ctx); err != nil {
			f.run(ctx, f.good)
			return fmt.Errorf("%w, so it is back on the former; `journalctl -u drover` there says why", err)
		}
	}
	f.good = wanted
	return disk.Save(workerSettingsFile, wanted)
}

func (f *follower) prove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, trialTime)
	defer cancel()
	var failure error
	for since := time.Now(); time.Since(since) < provenAfter; {
		if !wakeup.Sleep(ctx, time.Second) {
			return cmp.Or(failure, ctx.Err())
		}
		for name, s := range f.services {
			if !s.isHealthy(ctx) {
				since, failure = time.Now(), fmt.Errorf("with them, %s does not become healthy", name)
			}
		}
	}
	return nil
}

// run restarts only the services whose files change.
func (f *follower) run(ctx context.Context, settings enrol.WorkerSettings) {
	for name, s := range f.services {
		if !reflect.DeepEqual(s.files, settings.Services[name]) {
			s.stop()
			delete(f.services, name)
		}
	}
	for _, name := range []string{config.ServiceKubelet, config.ServiceKubeProxy} {
		if files := settings.Services[name]; files != nil && f.services[name] == nil {
			f.services[name] = startService(ctx, f.log, f.Worker, name, files)
		}
	}
}
