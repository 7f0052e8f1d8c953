package metrics

import (
	"maps"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"drover/internal/api"
	"drover/internal/notice"
)

func (s scrape) node(w writer) {
	w.with("cluster_name", s.Cluster).with("node_name", s.Node).with("version", s.Version).
		flag("info", "Always 1; the labels name the cluster, this node and its version.", true)
	w.gauge("start_time_seconds", "When the keeper started or was upgraded, in Unix time.", float64(s.Started.Unix()))
	w.flag("healthy", "Whether /healthz passes.", s.Unhealthy == "")
	w.flag("ready", "Whether /readyz passes.", s.Unready == "")
	w.flag("drained", "Whether this node is drained or stopping.", s.Drained)
	w.gauge("config_revision", "The revision of the config that this node follows.", float64(s.Revision))
	for _, peer := range s.Peers {
		w.with("peer", peer.Name).flag("peer_up", "Whether this node hears the other.", peer.Up)
	}
	warnings := map[string]int{}
	for _, warning := range s.Warnings {
		warnings[warning.Code.String()]++ // hidden ones too, so that a cause that comes and goes restarts no alert
	}
	for code, n := range warnings {
		w.with("code", code).count("warnings", "Warnings that this node has now, by code.", n)
	}
	// A counter that first appears at 1 shows no increase, so those that alerts watch start at 0.
	events := map[notice.Kind]uint64{
		notice.AddressTaken: 0, notice.WorkerEnded: 0, notice.StoreRestarted: 0, notice.WebRestarted: 0, notice.ConfigRefused.Kind(): 0,
	}
	maps.Copy(events, s.Events)
	for kind, n := range events {
		w.with("kind", kind.String()).counter("events_total", "Events that this node has recorded, by kind.", n)
	}
}

func (s scrape) addresses(w writer) {
	for _, a := range s.Addresses {
		w := w.with("address", a.Name)
		w.flag("address_held", "Whether this node holds the floating address.", a.Holder == s.Node)
		w.flag("address_has_holder", "Whether this node knows of any holder.", a.Holder != "")
		w.flag("address_fit", "Whether this node is fit to hold it.", a.Fit)
		w.count("address_standbys", "Nodes that are fit to take it over.", a.Standbys)
	}
}

func (s scrape) store(w writer) {
	w.flag("store_quorum", "Whether this node reaches a quorum of the store.", s.Store.Quorum)
	w.count("store_voters", "Voters of the store, up or not.", s.Store.Voters)
	w.count("store_survives", "How many more voters may fail.", s.Store.Survives)
	w.flag("store_voter", "Whether this node is a voter.", s.Role == api.StoreVoter)
	w.flag("store_leader", "Whether this node leads the store.", s.Store.Leader == s.Node)
	if s.Space.Quota > 0 {
		w.gauge("store_size_bytes", "The size of this node's copy of the store.", float64(s.Space.Size))
		w.gauge("store_quota_bytes", "The size at which it refuses outside clients' writes.", float64(s.Space.Quota))
	}
}

func (s scrape) kubernetes(w writer) {
	if s.Kubernetes == nil {
		return
	}
	w.flag("kubernetes_watching", "Whether this node follows the Kubernetes API.", len(s.Kubernetes.Watching) > 0)
	services := map[string]int{"served": 0, "troubled": 0}
	for _, service := range s.Kubernetes.Services {
		if service.Reason == "" {
			services["served"]++
		} else {
			services["troubled"]++
		}
	}
	for state, n := range services {
		w.with("state", state).count("kubernetes_services", "Services of type LoadBalancer, by whether they are served as they ask.", n)
	}
}

func (s scrape) services(w writer) {
	for _, service := range s.Services {
		w := w.with("service", service.Name)
		w.count("service_replicas_wanted", "Replicas that the service should have in the cluster.", service.Wanted)
		w.count("service_replicas_ready", "Replicas that are ready in the cluster.", service.Ready)
		for _, state := range []api.ServiceState{api.ServiceSteady, api.ServiceChanging, api.ServiceDegraded, api.ServiceHalted, api.ServiceFrozen} {
			w.with("state", string(state)).flag("service_state", "1 for the state that the service is in.", state == service.State)
		}
		for _, replica := range service.Replicas {
			if replica.Node == s.Node {
				w := w.with("replica", strconv.Itoa(replica.Index))
				w.flag("replica_ready", "Whether a replica on this node is ready.", replica.State == "ready")
				w.counter("replica_restarts_total", "Restarts of a replica on this node.", uint64(replica.Restarts))
			}
		}
	}
}

func (s scrape) web(w writer) {
	logins, posts := s.own.Logins, s.own.Webhook
	for result, n := range map[string]uint64{"accepted": logins.Accepted, "wrong": logins.Wrong, "limited": logins.Limited} {
		w.with("result", result).counter("logins_total", "Passwords sent to the dashboard, by result.", n)
	}
	for result, n := range map[string]uint64{"delivered": posts.Delivered, "retried": posts.Retried, "dropped": posts.Dropped} {
		w.with("result", result).counter("webhook_posts_total", "Events for the webhook, by result.", n)
	}
	for role, count := range s.Goroutines {
		w.with("process", role).count("process_goroutines", "The goroutines of one of drover's processes.", count)
	}
	for _, p := range s.own.Processes {
		w := w.with("process", p.Role)
		w.send(prometheus.CounterValue, "process_cpu_seconds_total", "CPU time of one of drover's processes.", p.CPUSeconds)
		w.count("process_resident_bytes", "Its resident memory.", p.ResidentBytes)
		w.count("process_open_files", "Its open file descriptors.", p.OpenFiles)
		w.gauge("process_max_files", "Its limit on those.", float64(p.MaxFiles))
	}
}
