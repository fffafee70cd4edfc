package daemon

import (
	"maps"
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"gsiw/control"
)

// Metrics returns a handler that serves the daemon's status to Prometheus.
func (d *Daemon) Metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		statusCollector{d},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	// Each scrape takes the engine's lock, so only a few may wait for it.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
}

// statusCollector takes a status for each scrape, so metrics cost nothing in between.
type statusCollector struct{ daemon *Daemon }

// Describe sends nothing, which allows the metrics to vary with the status.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

func (c statusCollector) Collect(ch chan<- prometheus.Metric) {
	s, out := c.daemon.Status(), metricSink(ch)
	for _, dev := range s.Devices {
		out.device(dev)
	}
	for verb, calls := range s.Verbs {
		out.counter("verbs", "Commands that programs have made.", calls, prometheus.Labels{"verb": verb})
	}
	for _, r := range s.Rules {
		labels := prometheus.Labels{"id": strconv.FormatUint(r.ID, 10), "rule": r.Text}
		out.counter("fault_fired", "Times that a fault rule has fired.", r.Fired, labels)
	}
}

type metricSink chan<- prometheus.Metric

func (out metricSink) device(dev control.Device) {
	labels := prometheus.Labels{"device": dev.Name}
	if dev.Node != "" {
		labels["node"] = dev.Node
	}
	with := func(name, value string) prometheus.Labels {
		more := maps.Clone(labels)
		more[name] = value
		return more
	}
	out.flag("device_up", "Whether the device is registered.", dev.Up, labels)
	out.send("qps", "Queue pairs that exist.", prometheus.GaugeValue, float64(len(dev.QPs)), labels)
	out.counter("resets", "Resets and removals.", dev.Resets, labels)
	out.counter("send_requests", "Work requests taken from send queues.", dev.Work.Sends, labels)
	out.counter("doorbells_dropped", "Doorbells lost in an overflow.", dev.Doorbells.Dropped, labels)
	out.counter("doorbells_replayed", "Doorbells rung again by recovery.", dev.Doorbells.Replayed, labels)
	for result, n := range map[string]uint64{"success": dev.Work.Succeeded, "error": dev.Work.Failed, "flush": dev.Work.Flushed} {
		out.counter("completions", "Finished work requests, signalled or not.", n, with("result", result))
	}
	for _, p := range dev.Ports {
		labels := with("port", strconv.Itoa(p.Number))
		out.flag("port_active", "Whether the port is active.", p.Active, labels)
		for name, n := range p.Counters {
			out.counter(name, "The port counter of this name in sysfs.", n, labels)
		}
	}
}

func (out metricSink) counter(name, help string, n uint64, labels prometheus.Labels) {
	out.send(name+"_total", help, prometheus.CounterValue, float64(n), labels)
}

func (out metricSink) flag(name, help string, set bool, labels prometheus.Labels) {
	value := 0.0
	if set {
		value = 1
	}
	out.send(name, help, prometheus.GaugeValue, value, labels)
}

func (out metricSink) send(name, help string, kind prometheus.ValueType, value float64, labels prometheus.Labels) {
	desc := prometheus.NewDesc("gsiwd_"+name, help, nil, labels)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	out <- metric
}
