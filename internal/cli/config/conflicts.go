package config

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/backstopmq/backstop/internal/apps/tasks"
	"github.com/backstopmq/backstop/internal/scheduler"
	"github.com/backstopmq/backstop/internal/settings"
	"github.com/backstopmq/backstop/topology"
)

// defaultReconcileEvery is the default schedule of the reconcile job.
const defaultReconcileEvery = "5m"

// Conflict is a pair of valid settings that do not work together. It is never an error, because a file that an
// earlier release accepted must still load.
type Conflict struct {
	// Detail names both settings and their effect.
	Detail, Remedy string
}

// conflictFinder gathers the conflicts of one file.
type conflictFinder struct {
	*Config
	found []Conflict
}

// findConflicts returns every conflict of a valid file. docs/configuration.md lists them.
func findConflicts(cfg *Config) []Conflict {
	f := &conflictFinder{Config: cfg, found: slices.Clone(cfg.unmatched)}
	for i, t := range cfg.Spec.WithDefaults().Topics {
		f.againstHorizon(t)
		f.againstTTL(t)
		f.withoutEffect(t, cfg.Spec.Topics[i])
		if cfg.Tasks != nil && t.Name == cfg.Tasks.Topic {
			f.taskGateway(t)
		}
	}
	if every := f.Scheduler.longestGap("resend-stuck", ""); every >= f.Horizon {
		f.add("run resend-stuck more often, or raise horizon",
			"scheduler.jobs.resend-stuck (every %s) is not shorter than horizon (%s), so a stuck case can be dead "+
				"before its next resend", every, f.Horizon)
	}
	if f.Webhook.Every >= f.Horizon {
		f.add("shorten webhook.every, or raise horizon",
			"webhook.every (%s) is not shorter than horizon (%s), so notices can be purged before the webhook is called",
			f.Webhook.Every, f.Horizon)
	}
	return f.found
}

// add records a conflict. It formats durations in the file's syntax.
func (f *conflictFinder) add(remedy, format string, args ...any) {
	args = slices.Clone(args)
	for i, arg := range args {
		if d, ok := arg.(time.Duration); ok {
			args[i] = settings.FormatDuration(d)
		}
	}
	f.found = append(f.found, Conflict{Detail: fmt.Sprintf(format, args...), Remedy: remedy})
}

func (f *conflictFinder) againstHorizon(t topology.Topic) {
	reconcileEvery := f.Scheduler.longestGap("reconcile", defaultReconcileEvery)
	switch {
	case t.CheckAfter >= f.Horizon:
		f.add("shorten check_after, or raise horizon",
			"topic %s: check_after (%s) is not shorter than horizon (%s), so the reconcile job can cover none of its "+
				"messages, and all receipts are kept for the sum of the two", t.Name, t.CheckAfter, f.Horizon)
	case t.Upstream != "" && hasReceipts(t) && t.CheckAfter+reconcileEvery > f.Horizon:
		f.add("run reconcile more often, shorten check_after, or raise horizon",
			"topic %s: scheduler.jobs.reconcile (every %s) plus check_after (%s) is longer than horizon (%s), "+
				"so the job never covers some of its messages", t.Name, reconcileEvery, t.CheckAfter, f.Horizon)
	}
	if !resendsAutomatically(t) {
		return
	}
	if !t.NoGate && hasReceipts(t) && f.Grace >= f.Horizon {
		f.add("shorten grace, or raise horizon",
			"topic %s: grace (%s) is not shorter than horizon (%s), so the case of a lost message is dead before "+
				"its first resend", t.Name, f.Grace, f.Horizon)
	}
	outlivesHorizon := func(g topology.Group) bool { return g.TTL == 0 || g.TTL > f.Horizon }
	switch fit := resendsWithin(t, f.Horizon); {
	case fit == *t.MaxResends || !slices.ContainsFunc(t.Groups, outlivesHorizon):
	case fit == 0:
		f.add("shorten backoff.first, or raise horizon",
			"topic %s: backoff.first (%s) is not shorter than horizon (%s), so the case of a failed message is dead "+
				"before its first resend", t.Name, t.Backoff.First, f.Horizon)
	default:
		f.add(fmt.Sprintf("set max_resends to %d or less, shorten backoff, or raise horizon", fit),
			"topic %s: max_resends (%d) with this backoff takes longer than horizon (%s), so a case is dead after "+
				"at most %d resends", t.Name, *t.MaxResends, f.Horizon, fit)
	}
}

// againstTTL reports a ttl only if it leaves no time for even one resend. Stopping later resends is its purpose.
func (f *conflictFinder) againstTTL(t topology.Topic) {
	if !resendsAutomatically(t) {
		return
	}
	for _, g := range t.Groups {
		if g.TTL == 0 {
			continue
		}
		const subject = "group %s of %s: ttl (%s) is not longer than "
		switch {
		case g.NoReceipts:
		case g.TTL <= t.CheckAfter:
			f.add("shorten check_after, or raise ttl", subject+"check_after (%s), so a lost message expires before it is resent",
				g.Name, t.Name, g.TTL, t.CheckAfter)
		case !t.NoGate && g.TTL <= t.CheckAfter+f.Grace:
			f.add("shorten check_after or grace, or raise ttl",
				subject+"check_after (%s) plus grace (%s), so a lost message expires before it is resent",
				g.Name, t.Name, g.TTL, t.CheckAfter, f.Grace)
		}
		if g.TTL <= t.Backoff.First {
			f.add("shorten backoff.first, or raise ttl",
				subject+"backoff.first (%s), so a failed message expires before it is resent",
				g.Name, t.Name, g.TTL, t.Backoff.First)
		}
	}
}

// withoutEffect reports settings in the file that have no effect because of another setting. The argument written
// is the topic before defaults are applied.
func (f *conflictFinder) withoutEffect(t, written topology.Topic) {
	useless := func(setting, other, why string) {
		f.add(fmt.Sprintf("remove %s, or change %s", setting, other),
			"topic %s: %s has no effect with %s, because %s", t.Name, setting, other, why)
	}
	if t.Manual && written.MaxResends != nil && *written.MaxResends > 0 {
		useless("max_resends", "resend: manual", "only a replay resends a message, and only once")
	}
	switch grows := written.Backoff.Factor > 1; {
	case grows && t.Manual:
		useless("backoff.factor", "resend: manual", "there is never a second resend to wait for")
	case grows && *t.MaxResends == 0:
		useless("backoff.factor", "max_resends: 0", "there is never a second resend to wait for")
	case grows && t.Backoff.Max == t.Backoff.First:
		useless("backoff.factor", "backoff.max: "+settings.FormatDuration(t.Backoff.Max), "the first wait is already that long")
	case t.Backoff.Factor == 1 && written.Backoff.Max > t.Backoff.First:
		useless("backoff.max", "backoff.factor: 1", "the wait never grows")
	}
	if len(t.Groups) > 0 && !hasReceipts(t) {
		const other, why = "receipts: false on every group", "checks ignore such groups, and a lost message stays lost"
		if written.CheckAfter != 0 {
			useless("check_after", other, why)
		}
		if t.NoGate {
			useless("gate: false", other, why)
		}
	}
}

func (f *conflictFinder) taskGateway(t topology.Topic) {
	s := f.Tasks.Settings
	if s.Deadline > f.Horizon {
		f.add("shorten tasks.deadline, or raise horizon",
			"tasks.deadline (%s) is longer than horizon (%s), so the retries of a task end before its deadline",
			s.Deadline, f.Horizon)
	}
	if s.MaxAttempts > 1 && s.Backoff.First >= s.Deadline {
		f.add("shorten tasks.backoff.first, or raise tasks.deadline",
			"tasks.backoff.first (%s) is not shorter than tasks.deadline (%s), so a task fails before its second attempt",
			s.Backoff.First, s.Deadline)
	}
	if t.Manual {
		f.add("remove resend: manual from that topic",
			"topic %s: resend: manual is set on tasks.topic, so a task whose call fails is not retried until it is replayed",
			t.Name)
	}
	workers := t.Groups[slices.IndexFunc(t.Groups, func(g topology.Group) bool { return g.Name == tasks.Group })]
	if workers.NoReceipts {
		f.add("remove receipts: false from that group",
			"group %s of %s: receipts: false is set on tasks.topic, so a task whose message is lost is never delivered",
			workers.Name, t.Name)
	}
	if workers.TTL != 0 && workers.TTL < s.Deadline {
		f.add("remove that ttl, or shorten tasks.deadline",
			"group %s of %s: ttl (%s) is shorter than tasks.deadline (%s), so the retries of a task end before its deadline",
			workers.Name, t.Name, workers.TTL, s.Deadline)
	}
}

func hasReceipts(t topology.Topic) bool {
	return slices.ContainsFunc(t.Groups, func(g topology.Group) bool { return !g.NoReceipts })
}

func resendsAutomatically(t topology.Topic) bool { return !t.Manual && *t.MaxResends > 0 }

// resendsWithin counts the resends that a failing message gets within limit, if
// there is no jitter. The first wait comes both before and after the first resend.
func resendsWithin(t topology.Topic, limit time.Duration) (resends int) {
	for at := t.Backoff.First; at < limit && resends < *t.MaxResends; resends++ {
		wait := float64(t.Backoff.First) * math.Pow(t.Backoff.Factor, float64(resends))
		at += time.Duration(min(wait, float64(t.Backoff.Max)))
	}
	return resends
}

// longestGap returns the longest time between two runs of a job, or 0 if this file does not schedule the job. It
// uses fallback if the file has no schedule for the job.
func (s Scheduler) longestGap(job, fallback string) (longest time.Duration) {
	text := fallback
	if set, ok := s.schedules[job]; ok {
		text = set.text
	}
	if !s.Enabled || text == "" {
		return 0
	}
	if every, err := time.ParseDuration(text); err == nil {
		return every
	}
	// Sample 1,000 ticks of a cron expression, starting on a fixed Friday, so that the result is always the same
	// and probably includes a weekend.
	cron, tick := gocron.NewDefaultCron(true), time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	text, err := scheduler.NormalSchedule(text, s.TimeZone)
	if err != nil || cron.IsValid(text, time.UTC, tick) != nil {
		return 0 // the file is valid, so this does not happen
	}
	tick = cron.Next(tick)
	for range 1000 {
		next := cron.Next(tick)
		if next.IsZero() {
			break
		}
		longest, tick = max(longest, next.Sub(tick)), next
	}
	return longest
}
