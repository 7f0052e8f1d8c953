# Alert rules for drover. Scrape every node by its own address, with one job for
# each cluster, and a job name that starts with "drover". See docs/operate/monitoring.md.
groups:
  - name: drover-nodes
    rules:
      - alert: DroverNotScraped
        expr: up{job=~"drover.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics"
          description: The machine is down, drover is not running on it, or its keeper does not answer.
      - alert: DroverNodeDown
        expr: max by (job, peer) (drover_peer_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "No node hears {{ $labels.peer }}"
          description: If it is gone for good, run `drover forget`.
      - alert: DroverNodeUnhealthy
        expr: drover_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The worker on {{ $labels.instance }} fails its self-check"
          description: The node serves no traffic. Its /healthz and its log say why.
      - alert: DroverProcessRestarting
        expr: increase(drover_events_total{kind=~"worker-ended|store-restarted|web-restarted"}[15m]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps reporting {{ $labels.kind }}"
          description: One of drover's processes ends again and again. `drover events` has the reasons.
      - alert: DroverRunningOutOfFiles
        expr: drover_process_open_files / drover_process_max_files > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.process }} on {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors"
          description: Raise the limit, or limit the balancers' connections.
      - alert: DroverConfigDiffers
        expr: max by (job) (drover_config_revision) != min by (job) (drover_config_revision)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The nodes of {{ $labels.job }} follow different revisions"
          description: "`drover status` names the node that is behind, and why."
      - alert: DroverWarning
        # The codes that are left out have rules of their own.
        expr: >-
          count by (job, code) (drover_warnings{code!~"store-no-quorum|store-voter-down|store-two-nodes|no-backend-up|self-check-failed|service-degraded|service-halted"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has the warning {{ $labels.code }}"
          description: "`drover status` explains it."

  - name: drover-traffic
    rules:
      - alert: DroverAddressHasNoHolder
        expr: max by (job, address) (drover_address_has_holder) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "No node holds {{ $labels.address }}"
          description: "`drover status` says why each node is unfit."
      - alert: DroverAddressHasTwoHolders
        expr: sum by (job, address) (drover_address_held) > 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes hold {{ $labels.address }}"
          description: The nodes do not hear each other. Check the network between them.
      - alert: DroverAddressHasNoStandby
        expr: max by (job, address) (drover_address_standbys) == 0 and on (job) count by (job) (drover_peer_up)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No node is fit to take over {{ $labels.address }}"
          description: The next failure is an outage.
      - alert: DroverAddressesFlapping
        # More than three moves for each address.
        expr: >-
          sum by (job) (increase(drover_events_total{kind="address-taken"}[15m]))
          > 3.5 * count by (job) (count by (job, address) (drover_address_held))
        labels: {severity: warning}
        annotations:
          summary: "The addresses of {{ $labels.job }} keep moving"
          description: "`drover events` has the reason for each move."
      - alert: DroverBalancerHasNoBackend
        expr: max by (job, balancer) (drover_balancer_backends_up) == 0 and max by (job, balancer) (drover_balancer_backends) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No backend of {{ $labels.balancer }} is up"
          description: No node finds one that passes its check and is not drained.
      - alert: DroverBackendDown
        expr: >-
          max by (job, balancer, backend) (drover_backend_up) == 0
          unless max by (job, balancer, backend) (drover_backend_drained) == 1
          unless max by (job, balancer, backend) (drover_backend_other_role) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Backend {{ $labels.backend }} of {{ $labels.balancer }} is down"
          description: It fails its check from every node. Drain it if that is planned.
      - alert: DroverBalancerRefusing
        expr: sum by (job, balancer) (rate(drover_balancer_refused_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.balancer }} turns clients away"
          description: It is at a limit on connections, and its queue is full or too slow.
      - alert: DroverHTTPErrors
        expr: >-
          sum by (job, balancer) (rate(drover_balancer_http_responses_total{class="5xx"}[5m]))
          / sum by (job, balancer) (rate(drover_balancer_http_responses_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the responses of {{ $labels.balancer }} are errors"
          description: Its backends answer with 5xx.
      - alert: DroverDNSFailing
        expr: sum by (job) (rate(drover_dns_answers_total{rcode="SERVFAIL"}[5m])) / sum by (job) (rate(drover_dns_answers_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the DNS answers of {{ $labels.job }} are SERVFAIL"
          description: Check the servers under `dns.forward`.

  - name: drover-control
    rules:
      - alert: DroverStoreHasNoQuorum
        expr: max by (job) (drover_store_quorum) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.job }} has no quorum"
          description: Traffic goes on, but the config cannot change and no replica is replaced.
      - alert: DroverStoreAtRisk
        expr: max by (job) (drover_store_survives) == 0 and max by (job) (drover_store_voters * drover_store_quorum) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The store of {{ $labels.job }} survives no further failure"
          description: Bring the missing voter back, or add a node.
      - alert: DroverStoreFillingUp
        expr: drover_store_size_bytes / drover_store_quota_bytes > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The store on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of its quota"
          description: At its quota it refuses outside clients' writes. Delete their keys, or raise `store.quota`.
      - alert: DroverKubernetesUnwatched
        expr: max by (job) (drover_kubernetes_watching) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No node of {{ $labels.job }} follows the Kubernetes API"
          description: What was last known keeps serving, but no change of Services or nodes is seen.
      - alert: DroverServiceDown
        expr: max by (job, service) (drover_service_replicas_ready) == 0 and max by (job, service) (drover_service_replicas_wanted) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.service }} is ready"
          description: "`drover status` and `drover logs` say why."
      - alert: DroverServiceDegraded
        expr: max by (job, service, state) (drover_service_state{state=~"degraded|halted"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} is {{ $labels.state }}"
          description: Replicas wait for a place, or do not become ready. `drover status` says why.
      - alert: DroverReplicaRestarting
        expr: increase(drover_replica_restarts_total[15m]) > 3.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }}-{{ $labels.replica }} keeps restarting on {{ $labels.instance }}"
          description: "`drover logs` has its output."
      - alert: DroverJobFailed
        expr: max by (job, job_name, result) (increase(drover_job_runs_total{result=~"failed|lost|missed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has {{ $labels.result }} runs"
          description: "`drover job history` says why."
