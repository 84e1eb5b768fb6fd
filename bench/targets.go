package main

import (
	"fmt"
	"io"
	"slices"
)

// target is a goal for the ratio between a contender and a baseline in the same run.
type target struct {
	workload, contender, baseline string
	// A target sets the lowest ratio of the rates, the highest ratio of the median latencies, or the highest median
	// latency in milliseconds.
	minRate, maxP50, maxMillis float64
}

var targets = []target{
	{workload: "small", contender: "after-commit", baseline: "limit", minRate: 0.78},
	{workload: "small", contender: "guarded", baseline: "limit", minRate: 0.68},
	{workload: "small", contender: "guarded", baseline: "river", minRate: 1.8},
	{workload: "small", contender: "guarded-pgx", baseline: "limit", minRate: 0.75},
	{workload: "small", contender: "stored", baseline: "outbox", minRate: 0.75},
	{workload: "small", contender: "sql", baseline: "outbox", minRate: 0.8},
	{workload: "mysql", contender: "sql", baseline: "outbox", minRate: 0.8},
	{workload: "small", contender: "after-commit-packed", baseline: "limit", minRate: 1},
	{workload: "small", contender: "guarded-packed", baseline: "outbox", minRate: 1},
	{workload: "large", contender: "guarded-packed", baseline: "outbox", minRate: 1},
	{workload: "hot-row", contender: "stored", baseline: "outbox", minRate: 0.75},
	{workload: "no-db", contender: "after-commit-packed", baseline: "limit", minRate: 2},
	{workload: "inbox", contender: "guarded", baseline: "outbox", minRate: 0.9},
	{workload: "entities", contender: ordered, baseline: unordered, minRate: 0.7},
	{workload: "entities", contender: orderedStuck, baseline: ordered, minRate: 0.95},
	{workload: "mysql-entities", contender: ordered, baseline: unordered, minRate: 0.7},
	{workload: "mysql-entities", contender: orderedStuck, baseline: ordered, minRate: 0.95},
	{workload: "paced", contender: "after-commit", baseline: "limit", maxP50: 2},
	{workload: "paced", contender: "guarded", baseline: "limit", maxP50: 2},
	{workload: "paced", contender: "guarded-pgx", baseline: "limit", maxP50: 2},
	{workload: "paced", contender: "stored", baseline: "limit", maxP50: 2},
	{workload: "paced", contender: "joined", baseline: "limit", maxP50: 2},
	{workload: "paced", contender: "after-commit-packed", baseline: "limit", maxP50: 2},
	{workload: "paced", contender: "guarded-packed", baseline: "limit", maxP50: 2},
	{workload: "paced", contender: "sql-http", baseline: "outbox", maxMillis: 150},
	{workload: "mysql-paced", contender: "sql-http", baseline: "outbox", maxMillis: 150},
}

func inTarget(workload, contender string) bool {
	return slices.ContainsFunc(targets, func(t target) bool {
		return t.workload == workload && (t.contender == contender || t.baseline == contender)
	})
}

// checkTargets prints a line for each target whose contender and baseline have both run, and then the totals.
func checkTargets(w io.Writer, results []result) {
	var met, missed int
	fmt.Fprintln(w)
	for _, t := range targets {
		find := func(name string) int {
			return slices.IndexFunc(results, func(r result) bool { return r.Workload == t.workload && r.Contender == name })
		}
		c, b := find(t.contender), find(t.baseline)
		if c < 0 || b < 0 {
			continue
		}
		verdict := "met "
		finding, ok := t.check(results[c], results[b])
		if ok {
			met++
		} else {
			verdict = "MISS"
			missed++
		}
		fmt.Fprintf(w, "%s  %s, %s: %s\n", verdict, t.workload, t.contender, finding)
	}
	fmt.Fprintf(w, "targets: %d met, %d missed, %d not measured\n", met, missed, len(targets)-met-missed)
}

func (t target) check(contender, baseline result) (finding string, ok bool) {
	if t.maxMillis > 0 {
		return fmt.Sprintf("a p50 of %.1f ms, and %s has %.1f ms; the target is under %g ms",
			contender.P50, t.baseline, baseline.P50, t.maxMillis), contender.P50 < t.maxMillis
	}
	if t.maxP50 > 0 {
		ratio := contender.P50 / baseline.P50
		return fmt.Sprintf("%.3f times the p50 of %s; the target is at most %g", ratio, t.baseline, t.maxP50), ratio <= t.maxP50
	}
	ratio := contender.PerSecond / baseline.PerSecond
	return fmt.Sprintf("%.3f times the rate of %s; the target is at least %g", ratio, t.baseline, t.minRate), ratio >= t.minRate
}
