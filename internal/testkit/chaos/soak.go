package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// With these retentions and a purge every minute, every table reaches its steady size within five minutes.
const (
	soakHorizon         = 3 * time.Minute
	soakInboxRetention  = 4 * time.Minute
	soakOutboxRetention = time.Minute
	minSoak             = 15 * time.Minute

	// parts is the number of equal periods in a soak's report. The last period is compared with the second,
	// when the tables have reached their steady size.
	parts = 4
	// maxGrowth is the fraction by which usage may grow between those two periods.
	maxGrowth = 0.25
)

// censusSetting makes the Go runtime list all goroutines every 10 s, so that the suite can count the goroutines
// of an unmodified "backstop serve".
const censusSetting = "GODEBUG=schedtrace=10000,scheddetail=1"

var censusLine = regexp.MustCompile(`^(?:SCHED |  [PM]\d+: |  G\d+: status=(\d+))`)

// census counts the goroutines in the lists that censusSetting produces.
type census struct {
	counting int
	last     atomic.Int64
}

// read reports whether line is part of a list.
func (c *census) read(line string) bool {
	const goroutineDead = "6"
	match := censusLine.FindStringSubmatch(line)
	switch {
	case match == nil:
		return false
	case strings.HasPrefix(line, "SCHED "):
		c.last.Store(int64(c.counting))
		c.counting = 0
	case match[1] != "" && match[1] != goroutineDead:
		c.counting++
	}
	return true
}

// gauge is a measurement that must stop growing. Growth of up to slack is ignored as noise.
type gauge struct {
	name  string
	slack int
	// bursty is true for a table, whose size depends on the faults of the last few minutes. A table is compared
	// with its peak in the first half of the soak. A table that is never purged exceeds that peak by 75%.
	bursty bool
}

// sample is one set of measurements. It omits any that failed, for example because a server was down.
type sample map[gauge]int

// sample measures the first replica of each role, which a soak never kills, and the servers.
func (s *system) sample(ctx context.Context) sample {
	found := sample{}
	for _, role := range roles() {
		r := s.of(role)[0]
		pid := strconv.Itoa(r.current().cmd.Process.Pid)
		if out, err := exec.CommandContext(ctx, "ps", "-o", "rss=", "-p", pid).Output(); err == nil {
			if kB, err := strconv.Atoi(strings.TrimSpace(string(out))); err == nil {
				found[gauge{"resident MB of " + r.name, 2, false}] = kB / 1024
			}
		}
		if n := r.goroutines.last.Load(); n > 0 {
			found[gauge{"goroutines of " + r.name, 5, false}] = int(n)
		}
		connections := 0
		for _, link := range r.links {
			connections += int(link.connections.Load())
		}
		found[gauge{"connections of " + r.name, 4, false}] = connections
	}
	for db, tables := range map[*sql.DB][]string{
		s.business.DB: {"backstop_outbox", "backstop_inbox"},
		s.messageDB: {
			"backstop.receipts", "backstop.cases", "backstop.case_events", "backstop.case_contents",
			"backstop.scheduled", "backstop.job_runs", "backstop.job_logs",
		},
	} {
		for _, table := range tables {
			var rows, kB int
			if db.QueryRowContext(ctx, `SELECT count(*), pg_total_relation_size($1) / 1024 FROM `+table, table).Scan(&rows, &kB) == nil {
				found[gauge{"rows of " + table, 100, true}], found[gauge{"kB of " + table, 256, true}] = rows, kB
			}
		}
	}
	return found
}

// judgeUsage prints each gauge's median in each part of the soak, and fails for gauges that keep growing.
func judgeUsage(out io.Writer, samples []sample) error {
	series := map[gauge]*[parts][]int{}
	for i, s := range samples {
		for g, n := range s {
			if series[g] == nil {
				series[g] = new([parts][]int)
			}
			part := &series[g][i*parts/len(samples)]
			*part = append(*part, n)
		}
	}
	var errs []error
	fmt.Fprintf(out, "\nmedians of each quarter, from %d samples\n", len(samples))
	for _, g := range slices.SortedFunc(maps.Keys(series), func(a, b gauge) int { return strings.Compare(a.name, b.name) }) {
		var medians [parts]int
		fmt.Fprintf(out, "%-32s", g.name)
		for i, values := range series[g] {
			if len(values) == 0 {
				errs = append(errs, fmt.Errorf("%s was not measured in quarter %d", g.name, i+1))
			} else {
				medians[i] = slices.Sorted(slices.Values(values))[len(values)/2]
			}
			fmt.Fprintf(out, " %8d", medians[i])
		}
		fmt.Fprintln(out)
		filled, last := medians[1], medians[parts-1]
		if g.bursty {
			filled = slices.Max(slices.Concat(series[g][0], series[g][1], []int{0}))
		}
		if last > filled+int(maxGrowth*float64(filled))+g.slack {
			errs = append(errs, fmt.Errorf("%s grew from %d to %d", g.name, filled, last))
		}
	}
	return errors.Join(errs...)
}
