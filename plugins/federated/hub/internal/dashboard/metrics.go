package dashboard

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/fedcomm/fedcomm/internal/version"
	"github.com/fedcomm/fedcomm/plugins/federated/hub/status"
)

func metricsHandler(snapshot func() status.Snapshot) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(snapshot), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
}

// collector turns one snapshot into metrics at each scrape, so a job's series end with it.
type collector func() status.Snapshot

// Describe sends nothing, since the series come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (snapshot collector) Collect(out chan<- prometheus.Metric) {
	const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue
	emit := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		desc := prometheus.NewDesc("fedcomm_hub_"+name, help, nil, labels)
		metric, err := prometheus.NewConstMetric(desc, kind, value)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
	s := snapshot()
	emit(gauge, "build_info", "The hub's version, as a label.", 1, prometheus.Labels{"version": version.String()})
	emit(gauge, "rosters", "Rosters in force.", float64(len(s.Rosters)), nil)
	emit(counter, "jobs_started_total", "Jobs that started, or resumed after a restart of the hub.", float64(s.JobsStarted), nil)
	emit(counter, "jobs_finished_total", "Jobs that every party left.", float64(s.JobsFinished), nil)
	emit(counter, "jobs_failed_total", "Jobs that failed.", float64(s.JobsFailed), nil)
	emit(counter, "received_bytes_total", "Payload from all parties.", float64(s.BytesReceived), nil)
	emit(counter, "sent_bytes_total", "Payload to all parties.", float64(s.BytesSent), nil)
	emit(gauge, "held_bytes", "Payload in memory, which --max-memory bounds.", float64(s.BytesHeld), nil)

	for _, r := range s.Rosters {
		for _, agent := range r.Agents {
			emit(gauge, "agent_online", "1 for each party whose agent has a link.", 1, prometheus.Labels{"roster": r.Fingerprint, "party": agent.Name})
		}
	}

	states := map[string]float64{"gathering": 0, "running": 0}
	seen := map[[3]string]bool{}
	for _, job := range s.Jobs {
		if job.Started {
			states["running"]++
		} else {
			states["gathering"]++
		}
		for _, p := range job.Parties {
			// A party can be in several jobs of one name, as when the next gathers while the
			// last ends. A series can appear only once.
			id := [3]string{job.Roster, job.Name, p.Name}
			if p.Left || seen[id] {
				continue
			}
			seen[id] = true
			// Prometheus keeps the label "job" for itself.
			labels := prometheus.Labels{"roster": job.Roster, "job_name": job.Name, "party": p.Name}
			connected := 0.0
			if p.Connected {
				connected = 1
			}
			emit(gauge, "party_connected", "1 if the party has a link.", connected, labels)
			emit(gauge, "party_awaited_seconds", "How long others have now been waiting for the party, to join or in a call.", p.AwaitedFor.Seconds(), labels)
			emit(counter, "party_delay_seconds_total", "Time for which the party kept others waiting in calls.", p.Delay.Seconds(), labels)
			emit(counter, "party_reconnections_total", "Links that the party made after its first.", float64(max(0, p.Links-1)), labels)
			emit(counter, "party_received_bytes_total", "Payload from the party.", float64(p.BytesReceived), labels)
			emit(counter, "party_sent_bytes_total", "Payload to the party.", float64(p.BytesSent), labels)
		}
	}
	for state, n := range states {
		emit(gauge, "jobs", "Jobs now, by state.", n, prometheus.Labels{"state": state})
	}
}
