package ops_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/cases"
	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/bulk"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

var byAnn = input.By{Actor: "ann", Reason: "fixed"}

// caseDB is a message DB without a callback service, so its cases change only when the test changes them.
type caseDB struct {
	*ops.Admin
	t  *testing.T
	db *msgdb.DB
}

// newCaseDB has two topics: orders.paid with an upstream, and mail.sent without one.
func newCaseDB(t *testing.T) caseDB {
	t.Helper()
	t.Parallel()
	db := dbtest.New(t)
	b := caseDB{Admin: ops.New(ops.Config{DB: db}), t: t, db: db}
	b.addGroups("billing", "shipping")
	return b
}

func (b caseDB) addGroups(names ...string) {
	var groups []topology.Group
	for _, name := range names {
		groups = append(groups, topology.Group{Name: name})
	}
	b.must(b.db.AddTopics(b.t.Context(), topology.Spec{Topics: []topology.Topic{
		{Name: "orders.paid", Upstream: "shop", Groups: groups}, {Name: "mail.sent", Groups: groups},
	}}))
}

func (b caseDB) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b caseDB) group(route string) *msgdb.Group {
	topic, group, _ := strings.Cut(route, ":")
	topics, err := b.db.Topics(b.t.Context(), topic)
	b.must(err)
	return topics[0].Group(group)
}

// put applies an event to each key's case. A %s in its cause is the key.
func (b caseDB) put(route string, e cases.Event, keys ...string) {
	g := b.group(route)
	changes := make([]msgdb.Change, len(keys))
	for i, key := range keys {
		changes[i] = msgdb.Change{
			Identity: msgdb.Identity{GroupID: g.ID, Key: key}, Event: e, Policy: g.Policy(time.Second, time.Hour),
			Content: wire.Content{Body: []byte("\xff" + key), Headers: map[string]string{"tenant": "a"}},
		}
		changes[i].Event.Cause = strings.ReplaceAll(e.Cause, "%s", key)
	}
	_, err := b.db.Apply(b.t.Context(), changes)
	b.must(err)
}

func (b caseDB) fail(route, cause string, keys ...string) {
	b.put(route, cases.Event{Kind: cases.DeadLetter, Failure: wire.Permanent, Cause: cause, HasCopy: true, Source: wire.FromCopy}, keys...)
}

func (b caseDB) handle(route string, sentAt time.Time, keys ...string) {
	for _, key := range keys {
		id := msgdb.Identity{GroupID: b.group(route).ID, Key: key}
		b.must(b.db.AddReceipts(b.t.Context(), []msgdb.Receipt{{Identity: id, SentAt: sentAt}}))
		b.must(b.db.CloseHandled(b.t.Context(), []msgdb.Identity{id}))
	}
}

// keys lists the keys of the filter's cases, in pages of two.
func (b caseDB) keys(f input.Filter) string {
	b.t.Helper()
	var keys []string
	for after := int64(0); ; {
		page, err := b.Cases(b.t.Context(), f, after, 2)
		b.must(err)
		for _, c := range page.Cases {
			keys = append(keys, c.Key)
		}
		if after = page.Next; after == 0 {
			return strings.Join(keys, " ")
		}
	}
}

func (b caseDB) replay(req bulk.ReplayRequest, want bulk.Report) bulk.Report {
	b.t.Helper()
	req.By = byAnn
	got, err := b.Replay(b.t.Context(), req, nil)
	b.must(err)
	wantCounts(b.t, got, want)
	return got
}

func replayOf(f input.Filter) bulk.ReplayRequest {
	return bulk.ReplayRequest{Sweep: bulk.Sweep{Filter: f, By: byAnn}}
}

func wantCounts(t *testing.T, got, want bulk.Report) {
	t.Helper()
	counts := func(r bulk.Report) []int {
		return []int{r.Replayed, r.Discarded, r.UnderWay, r.AlreadyHandled, r.LeftOut, r.Refused, r.NotFound, r.Handled, r.FailedAgain, r.Pending, r.Paused}
	}
	if !slices.Equal(counts(got), counts(want)) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func numberedKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint("order-", i)
	}
	return keys
}

func TestCasesAreFilteredPagedAndCountedByCause(t *testing.T) {
	b := newCaseDB(t)
	b.fail("orders.paid:billing", "order %s has no address", "1", "2", "3")
	middle, err := b.db.Now(t.Context())
	b.must(err)
	b.put("orders.paid:shipping", cases.Event{Kind: cases.DeadLetter, Cause: "order %s has no address"}, "4")
	b.put("orders.paid:shipping", cases.Event{Kind: cases.DeadLetter, Cause: "order %s has no address", Attempt: 99}, "5")
	b.fail("mail.sent:billing", "order %s has no address or Name: 100% ?", "6")
	b.handle("orders.paid:billing", time.Now(), "3")

	for want, f := range map[string]input.Filter{
		"1 2 4 5 6":   {},
		"1 2 3 4 5 6": {States: []string{"all"}},
		"3 4":         {States: []string{"waiting", "handled"}},
		"1 2 6":       {Group: "billing"},
		"4 5":         {Topic: "orders.paid", Group: "shipping"},
		"1 2 4 5":     {Cause: "order * has no address"},
		"2":           {Cause: "order 2 has no address"},
		"6":           {CauseContains: "name: 100% ?"},
		"4 5 6":       {Since: middle},
		"1 2":         {Until: middle},
		"1 3":         {Keys: []string{"3", "1", "' OR true --"}},
		"":            {Cause: "has no address"},
	} {
		if got := b.keys(f); got != want {
			t.Errorf("%v: got keys %q, want %q", f, got, want)
		}
	}

	causes, err := b.Causes(t.Context(), input.Filter{}, 0)
	b.must(err)
	if len(causes) != 2 {
		t.Fatalf("got %+v, want two causes", causes)
	}
	want := ops.Cause{
		Cause: "order * has no address", Cases: 4, Waiting: 1, Dead: 3, Groups: []string{"orders.paid:billing", "orders.paid:shipping"},
		FirstAt: causes[0].FirstAt, LastAt: causes[0].LastAt, ExampleKey: "1", Example: "order 1 has no address",
	}
	if !reflect.DeepEqual(causes[0], want) || !want.FirstAt.Before(middle) || !want.LastAt.After(middle) {
		t.Errorf("got  %+v\nwant %+v", causes[0], want)
	}
}

func TestBadRequestsAreRefusedAndChangeNothing(t *testing.T) {
	b := newCaseDB(t)
	b.fail("orders.paid:billing", "boom", "1")
	dead := input.Filter{States: []string{"dead"}}
	for says, req := range map[string]bulk.ReplayRequest{
		"nothing is selected":          replayOf(input.Filter{Topic: "orders.paid"}),
		"list of keys is empty":        replayOf(input.Filter{Topic: "orders.paid", Keys: []string{}}),
		"keys require a topic":         replayOf(input.Filter{Keys: []string{"1"}}),
		"NUL":                          replayOf(input.Filter{Topic: "orders.paid", Keys: []string{"1", "1\x00"}}),
		"not a state":                  replayOf(input.Filter{States: []string{"sleeping"}}),
		"UTF-8":                        replayOf(input.Filter{Cause: "bo\x00om"}),
		"swap them":                    replayOf(input.Filter{Since: time.Now(), Until: time.Now().Add(-time.Hour)}),
		"one of mail.sent, orders.":    replayOf(input.Filter{Topic: "orders.payed", Group: "billing"}),
		"one of billing, shipping":     replayOf(input.Filter{Group: "biling"}),
		"audit log is empty":           {Sweep: bulk.Sweep{Filter: dead}},
		"the rate is -1":               {Sweep: bulk.Sweep{Filter: dead, By: byAnn, Rate: -1}},
		"requires --topic and --group": {Sweep: replayOf(input.Filter{Topic: "orders.paid", Keys: []string{"1"}}).Sweep, Force: true},
		"requires keys or --since":     {Sweep: replayOf(input.Filter{Topic: "orders.paid", Group: "billing"}).Sweep, Force: true},
	} {
		_, err := b.Replay(t.Context(), req, nil)
		if !errors.Is(err, input.ErrInvalid) && !errors.Is(err, input.ErrNotFound) || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want a refusal with %q", err, says)
		}
	}
	dry := replayOf(dead)
	dry.DryRun = true
	b.replay(dry, bulk.Report{Replayed: 1})
	if actions, _ := b.Audit(t.Context(), ops.AuditFilter{}, 0, 0); b.keys(dead) != "1" || len(actions) > 0 {
		t.Errorf("the case was moved, or %+v recorded", actions)
	}
}

func TestAnInterruptedReplayContinuesWhereItStopped(t *testing.T) {
	b := newCaseDB(t)
	b.fail("orders.paid:billing", "order %s is bad", numberedKeys(60)...)
	req := replayOf(input.Filter{Cause: "order * is bad"})
	req.Rate = 100 // ten to a transaction

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	first, err := b.Replay(ctx, req, func(step bulk.Step) {
		if step.Done >= 30 {
			interrupt()
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want it interrupted", err)
	}
	wantCounts(t, first, bulk.Report{Replayed: 30})

	b.put("orders.paid:billing", cases.Event{Kind: cases.Resent}, "order-0")
	req.Limit = 7
	b.replay(req, bulk.Report{Replayed: 7, UnderWay: 30})
	req.Limit = 0
	began := time.Now()
	b.replay(req, bulk.Report{Replayed: 23, UnderWay: 37})
	if took := time.Since(began); took < 130*time.Millisecond {
		t.Errorf("23 cases at 100 a second took only %v", took)
	}
	actions, err := b.Audit(t.Context(), ops.AuditFilter{}, 0, 0)
	b.must(err)
	if len(actions) != 3 || actions[2].Count != 30 || actions[2].Actor != "ann" || actions[2].Subject != `cause="order * is bad"` {
		t.Errorf("the audit has %+v, want three replays, the oldest of 30 cases", actions)
	}
}

func TestAReplayUndoesADiscardAndBothAreOnTheTimeline(t *testing.T) {
	b := newCaseDB(t)
	b.fail("orders.paid:billing", "boom", "1", "2", "3")
	keys := input.Filter{Topic: "orders.paid", Group: "billing", Keys: []string{"1", "2", "1", "9"}}
	for _, want := range []bulk.Report{{Discarded: 2, NotFound: 1}, {LeftOut: 2, NotFound: 1}} {
		got, err := b.Discard(t.Context(), bulk.Sweep{Filter: keys, By: input.By{Actor: "bob", Reason: "test orders"}}, nil)
		b.must(err)
		wantCounts(t, got, want)
	}
	b.replay(replayOf(input.Filter{Group: "billing"}), bulk.Report{Replayed: 1}) // closed cases are skipped by default
	b.replay(replayOf(input.Filter{Topic: "orders.paid", Group: "billing", Keys: []string{"1"}}), bulk.Report{Replayed: 1})
	b.replay(replayOf(input.Filter{States: []string{"discarded"}}), bulk.Report{Replayed: 1})

	detail, err := b.Case(t.Context(), 1)
	b.must(err)
	var lines []string
	for _, e := range detail.Timeline {
		lines = append(lines, strings.Join([]string{e.Event, e.State, e.Actor, e.Cause}, ","))
	}
	body, _ := detail.Bytes()
	if want := []string{"dead_letter,dead,,boom", "discard,closed,bob,test orders", "replay,waiting,ann,fixed"}; !slices.Equal(lines, want) || string(body) != "\xff1" {
		t.Errorf("got %q and the body %q, want %q", lines, body, want)
	}
}

func TestAKeyWithNoCaseIsReplayedOnlyIfSomethingCanGiveItsMessage(t *testing.T) {
	b := newCaseDB(t)
	mail := func(keys ...string) bulk.ReplayRequest {
		return replayOf(input.Filter{Topic: "mail.sent", Keys: keys})
	}
	b.replay(replayOf(input.Filter{Topic: "orders.paid", Keys: []string{"unknown"}}), bulk.Report{Replayed: 2})
	b.replay(mail("unknown"), bulk.Report{NotFound: 2})

	b.handle("mail.sent:billing", time.Now(), "no copy")
	b.replay(mail("no copy"), bulk.Report{AlreadyHandled: 1, Refused: 1})
	forced := mail("no copy")
	forced.Group, forced.Force = "billing", true
	b.replay(forced, bulk.Report{Refused: 1})

	b.must(b.db.Schedule(t.Context(), []msgdb.Scheduled{
		msgdb.NewScheduled("orders.paid", wire.Item{Key: "cancelled"}, true),
		msgdb.NewScheduled("orders.paid", wire.Item{Key: "later", DueAt: time.Now().Add(time.Hour).UnixMilli()}, false),
	}))
	b.replay(replayOf(input.Filter{Topic: "orders.paid", Keys: []string{"cancelled", "later"}}), bulk.Report{Refused: 4})

	b.put("mail.sent:billing", cases.Event{Kind: cases.Check, HasCopy: true, Source: wire.FromCopy, SentAt: time.Now().Add(-time.Minute)}, "copy")
	b.addGroups("billing", "shipping", "newcomer")
	b.replay(mail("copy"), bulk.Report{Replayed: 2, LeftOut: 1})
	page, err := b.Cases(t.Context(), input.Filter{Topic: "mail.sent", Group: "shipping"}, 0, 0)
	if err != nil || len(page.Cases) != 1 {
		t.Fatalf("got %+v and %v, want one case", page, err)
	}
	detail, err := b.Case(t.Context(), page.Cases[0].ID)
	if body, _ := detail.Bytes(); string(body) != "\xffcopy" || detail.Headers["tenant"] != "a" {
		t.Errorf("got %+v and %v, want the other group's copy", detail, err)
	}
}

func TestAForcedReplayByTimeTakesEachHandledKeyOnce(t *testing.T) {
	b := newCaseDB(t)
	b.handle("orders.paid:billing", time.Now(), "old")
	since, err := b.db.Now(t.Context())
	b.must(err)
	var receipts []msgdb.Receipt // all with the same time, and more than one page
	for _, key := range numberedKeys(input.MaxPage + 5) {
		receipts = append(receipts, msgdb.Receipt{Identity: msgdb.Identity{GroupID: b.group("orders.paid:billing").ID, Key: key}})
	}
	b.must(b.db.AddReceipts(t.Context(), receipts))

	req := replayOf(input.Filter{Topic: "orders.paid", Group: "billing", Since: since})
	req.Force, req.Limit = true, 1
	first := b.replay(req, bulk.Report{Replayed: 1})
	receipts[0].Generation = 1
	b.must(b.db.AddReceipts(t.Context(), receipts[:1]))
	req.Limit, req.Until = 0, first.StartedAt
	b.replay(req, bulk.Report{Replayed: input.MaxPage + 4})
}

func TestAForcedReplaySupersedesDeadAndClosedCasesButNotOpenOrVoidOnes(t *testing.T) {
	b := newCaseDB(t)
	const billing = "orders.paid:billing"
	b.fail(billing, "boom", "dead", "discarded")
	b.put(billing, cases.Event{Kind: cases.Discard}, "discarded")
	b.put(billing, cases.Event{Kind: cases.Check, Guard: "7"}, "open", "void")
	b.put(billing, cases.Event{Kind: cases.RolledBack}, "void")
	wantSuperseded := func(want string) {
		t.Helper()
		if got := b.keys(input.Filter{States: []string{"superseded"}}); got != want {
			t.Errorf("the superseded cases are %q, want %q", got, want)
		}
	}

	req := replayOf(input.Filter{Topic: "orders.paid", Group: "billing", Keys: []string{"dead", "discarded", "open", "void"}})
	req.Force, req.DryRun = true, true
	b.replay(req, bulk.Report{DryRun: true, Replayed: 4})
	wantSuperseded("")
	req.DryRun = false
	b.replay(req, bulk.Report{Replayed: 4})
	wantSuperseded("dead discarded")
	b.replay(req, bulk.Report{UnderWay: 4})
	b.replay(replayOf(input.Filter{States: []string{"superseded"}}), bulk.Report{LeftOut: 2})
}

func TestStatusSaysWhatEachGroupDidOrWaitsFor(t *testing.T) {
	b := newCaseDB(t)
	const billing = "orders.paid:billing"
	b.handle(billing, time.Now().Add(-time.Minute), "twice")
	b.handle(billing, time.Now().Add(-time.Second), "twice")
	b.fail(billing, "boom", "dead")
	b.put(billing, cases.Event{Kind: cases.Check}, "gated", "held")
	b.put(billing, cases.Event{Kind: cases.DeadLetter, Failure: wire.Postponed, RetryAt: time.Now().Add(time.Hour)}, "postponed")
	held := msgdb.Identity{GroupID: b.group(billing).ID, Key: "held"}
	_, err := b.db.Apply(t.Context(), []msgdb.Change{{Identity: held, Event: cases.Event{Kind: cases.Hold}, Policy: cases.Policy{Grace: time.Hour}}})
	b.must(err)
	b.put("mail.sent:billing", cases.Event{Kind: cases.Check}, "paused")
	_, err = b.Pause(t.Context(), ops.PauseRequest{Topic: "mail.sent", By: byAnn})
	b.must(err)
	b.must(b.db.Schedule(t.Context(), []msgdb.Scheduled{msgdb.NewScheduled("orders.paid", wire.Item{Key: "later", DueAt: 4e12}, false)}))
	b.addGroups("billing", "shipping", "tax")

	for key, want := range map[string][]string{
		"twice":     {"billing handled 1", "shipping unknown 0 a success event", "tax not_expected"},
		"dead":      {"billing dead 0 a person"},
		"gated":     {"billing waiting 0 the group to have a consumer"},
		"held":      {"billing waiting 0 a consumer that still has"},
		"postponed": {"billing waiting 0 its resend at"},
		"paused":    {"billing waiting 0 its group to be resumed; ann"},
		"later":     {"billing scheduled 0 its due time, 2096"},
	} {
		got, err := b.Status(t.Context(), "", key)
		if err != nil || len(got) != 3 {
			t.Fatalf("%s: got %+v and %v, want the three groups of one topic", key, got, err)
		}
		for i, prefix := range want {
			if line := fmt.Sprint(got[i].Group, " ", got[i].State, " ", got[i].Repeats, " ", got[i].WaitsFor); !strings.HasPrefix(line, prefix) {
				t.Errorf("%s: got %q, want %q", key, line, prefix)
			}
		}
	}
	if _, err := b.Status(t.Context(), "", "never"); !errors.Is(err, input.ErrNotFound) {
		t.Errorf("got %v for a key with no trace", err)
	}
}
