package config

import (
	"maps"
	"slices"
	"time"
	_ "time/tzdata" // containers often have no zone files

	ischeduler "github.com/backstopmq/backstop/internal/scheduler"
	"github.com/backstopmq/backstop/internal/settings"
	"github.com/backstopmq/backstop/scheduler"
)

// Scheduler holds the settings of the built-in scheduler.
type Scheduler struct {
	Enabled  bool
	TimeZone *time.Location
	// Lease is zero if the file does not set it. The scheduler then uses its default.
	Lease time.Duration

	schedules map[string]schedule
}

// schedule is one entry under jobs. Its text is empty for a job that is off.
type schedule struct {
	text  string
	entry value
}

// Apply returns the jobs with the file's schedules instead of their default ones. It also rejects unknown job
// names, because the list of jobs is not available while the file is parsed.
func (s Scheduler) Apply(all []scheduler.Job) ([]scheduler.Job, error) {
	all, unused := slices.Clone(all), maps.Clone(s.schedules)
	var names []string
	for i, job := range all {
		if set, ok := s.schedules[job.Name]; ok {
			all[i].Schedule = set.text
		}
		names = append(names, job.Name)
		delete(unused, job.Name)
	}
	late := new(fileSet).newReader("")
	for _, set := range unused {
		late.file, set.entry.reader = set.entry.file, late
		set.entry.unknown("job", names)
	}
	return all, late.report()
}

func (s Scheduler) equal(o Scheduler) bool {
	return s.Enabled == o.Enabled && s.TimeZone.String() == o.TimeZone.String() && s.Lease == o.Lease &&
		maps.EqualFunc(s.schedules, o.schedules, func(a, b schedule) bool { return a.text == b.text })
}

func (s *Scheduler) read(block value) {
	block.fields(keys{
		"enabled":   func(v value) { s.Enabled = v.bool() },
		"time_zone": func(v value) { s.TimeZone = v.timeZone() },
		"lease":     func(v value) { s.Lease = v.durationWithin(time.Second, time.Hour) },
		"jobs": func(v value) {
			s.schedules = map[string]schedule{}
			for _, entry := range v.entries() {
				s.schedules[entry.name()] = schedule{entry.schedule(), entry}
			}
		},
	})
}

// schedule returns an interval or a cron expression in the format of [scheduler.Job].
func (v value) schedule() string {
	text, ok := v.text()
	if on, isBool := parseBool(text); !ok || isBool && !on {
		return ""
	}
	if _, err := settings.ParseDuration(text); err == nil || bareNumber.MatchString(text) {
		return v.durationWithin(100*time.Millisecond, 365*day).String()
	}
	// Do not include the parser's error, because it can quote the content of a variable.
	if _, err := ischeduler.NormalSchedule(text, time.UTC); err != nil {
		v.refuse("is not a valid schedule, or never runs; write an interval such as 30s, " +
			"a cron expression such as \"0 3 * * *\", or off")
	}
	return text
}

func (v value) timeZone() *time.Location {
	// Reject "Local": replicas must agree on when jobs run, and their local zones may differ.
	zone, err := time.LoadLocation(v.string())
	if err != nil || zone.String() == "Local" {
		v.refuse("is not a time zone; write an IANA name such as UTC or Asia/Shanghai")
	}
	return zone
}
