package main

import (
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	playRole()
	m.Run()
}

func TestScheduleFollowsFromItsOptionsAndHoldsEveryKind(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		o := options{
			seed:     rapid.Uint64().Draw(t, "seed"),
			duration: time.Duration(rapid.IntRange(1, 300).Draw(t, "seconds")) * time.Second,
			cluster:  rapid.Bool().Draw(t, "cluster"),
			db:       rapid.SampledFrom([]string{onPostgres, onMySQL}).Draw(t, "db"),
			soak:     rapid.Bool().Draw(t, "soak"),
		}
		o.alone = o.soak
		faults := plan(o)
		if !slices.Equal(faults, plan(o)) {
			t.Fatal("one seed gave two schedules")
		}
		for _, odds := range faultKinds(o) {
			if !slices.ContainsFunc(faults, func(f fault) bool { return f.kind == odds.kind }) {
				t.Errorf("there is no %s", odds.kind)
			}
		}
		for _, f := range faults {
			if f.at > o.duration || o.soak && f.kind == kill && f.replica == 1 {
				t.Errorf("%v at %v does not belong in this run", f, f.at)
			}
		}
		if o.seed++; slices.Equal(faults, plan(o)) {
			t.Error("two seeds gave one schedule")
		}
	})
}

func TestJudgeFindsEachViolationAndNothingElse(t *testing.T) {
	t.Parallel()
	due := time.Now()
	once, billing, stranger := effect{at: due, attempt: 1}, slot{"order", "billing"}, slot{"rolled back", "billing"}
	for name, tc := range map[string]struct {
		spoil func(evidence)
		want  violation
	}{
		"nothing":                {func(evidence) {}, ""},
		"no effect in one group": {func(e evidence) { delete(e.effects, slot{"second", "billing"}) }, lost},
		"an effect of no order":  {func(e evidence) { e.effects[stranger] = []effect{once} }, phantom},
		"two effects":            {func(e evidence) { e.effects[billing] = []effect{once, once} }, doubled},
		"a microsecond early":    {func(e evidence) { e.effects[billing] = []effect{{at: due.Add(-time.Microsecond)}} }, early},
		"an overtaken event":     {func(e evidence) { e.effects[slot{"second", "billing"}][0].at = due.Add(-time.Microsecond) }, outOfOrder},
		"a waiting case":         {func(e evidence) { e.cases[stranger] = caseRow{state: "waiting"} }, open},
		"a stuck case":           {func(e evidence) { e.cases[billing] = caseRow{state: "stuck"} }, open},
		"no attempt left":        {func(e evidence) { e.cases[stranger] = caseRow{state: "dead", lastEvent: "due"} }, dead},
		"an order not found":     {func(e evidence) { e.cases[billing] = caseRow{state: "dead", lastEvent: "not_found"} }, dead},
		"a rollback not found":   {func(e evidence) { e.cases[stranger] = caseRow{state: "dead", lastEvent: "not_found"} }, ""},
		"a void rollback":        {func(e evidence) { e.cases[stranger] = caseRow{state: "closed", outcome: "void"} }, ""},
	} {
		e := evidence{
			groups:  groups,
			orders:  map[string]committed{"order": {way: delayed, notBefore: due}},
			effects: map[slot][]effect{billing: {once}, {"order", "shipping"}: {once}},
			cases:   map[slot]caseRow{{"order", "shipping"}: {state: "closed", outcome: "handled", attempts: 3}},
		}
		e.entities, e.orders["second"] = map[string][]string{"entity": {"order", "second"}}, committed{way: ordered}
		for _, group := range groups {
			e.effects[slot{"second", group}] = []effect{{at: due.Add(time.Second)}}
		}
		tc.spoil(e)
		v := judge(e)
		if clean := tc.want == ""; clean != (v.err() == nil) || !clean && (len(v.findings) != 1 || v.count(tc.want) != 1) {
			t.Errorf("%s: found %v, want %q", name, v.findings, tc.want)
		}
		if v.resends != 3 || v.needless != 2 {
			t.Errorf("%s: %d resends and %d needless, want 3 and 2", name, v.resends, v.needless)
		}
	}
	if judge(evidence{}).err() == nil {
		t.Error("a run with no order passed")
	}
}

func TestSoakFailsForWhatKeepsGrowing(t *testing.T) {
	t.Parallel()
	var samples []sample
	for i := range 120 {
		samples = append(samples, sample{
			{name: "filled"}: 100 * min(i, 30), {name: "sawtooth"}: 100 + 10*(i%6),
			{name: "leak", slack: 5}: 40 + i/2, {name: "never purged", bursty: true}: i,
		})
	}
	if err := judgeUsage(io.Discard, samples); err == nil || err.Error() != "leak grew from 62 to 92\nnever purged grew from 59 to 105" {
		t.Errorf("got %v, want those two alone", err)
	}
	for _, s := range samples {
		maps.DeleteFunc(s, func(g gauge, _ int) bool { return g.name == "leak" || g.bursty })
	}
	if err := judgeUsage(io.Discard, samples); err != nil {
		t.Error(err)
	}
}

func TestOptionsAreCheckedAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	o, err := parse(strings.Fields("-seed=7 -soak=1 -cluster=1"), io.Discard)
	if want := "make chaos SEED=7 DURATION=20m0s RATE=200 CLUSTER=1 SOAK=1"; err != nil || o.command() != want {
		t.Errorf("got %q and %v, want %q", o.command(), err, want)
	}
	o, err = parse(strings.Fields("-seed=7 -client=java -db=mysql -no-inbox=1"), io.Discard)
	if want := "make chaos SEED=7 DURATION=1m0s RATE=200 DB=mysql CLIENT=java NO_INBOX=1"; err != nil || o.command() != want {
		t.Errorf("got %q and %v, want %q", o.command(), err, want)
	}
	for args, want := range map[string]string{
		"-client=kotlin":            "give go or java",
		"-client=java -soak":        "SOAK does not work",
		"-client=java -no-ordering": "NO_ORDERING does not work",
		"-duration=60":              "-duration",
		"-seed=-1":                  "-seed",
		"-rate=0":                   "give 1 to",
		"-duration=-1m":             "give 1s to",
		"-duration=24h -rate=1000":  "lower the rate",
		"-soak -duration=1m":        "at least 15m",
		"-alone -no-callback":       "leave out one",
		"7":                         "unexpected argument",
	} {
		if _, err := parse(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
