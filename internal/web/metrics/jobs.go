package metrics

import "drover/internal/api"

func (s scrape) jobs(w writer) {
	for _, job := range s.Jobs {
		w := w.with("job_name", job.Name) // Prometheus takes the label "job"
		w.flag("job_running", "Whether a run of the job is under way in the cluster.", job.Current != nil)
		for _, state := range api.RunEnds() {
			w.with("result", string(state)).counter("job_runs_total", "Runs of the job in the cluster, by result.", job.Totals[state])
		}
		if !job.Succeeded.IsZero() {
			w.gauge("job_last_success_time_seconds", "When a run last succeeded, in Unix time.", float64(job.Succeeded.Unix()))
		}
		if !job.Next.IsZero() {
			w.gauge("job_next_time_seconds", "When the next run is due, in Unix time.", float64(job.Next.Unix()))
		}
	}
}
