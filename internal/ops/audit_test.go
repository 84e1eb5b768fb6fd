package ops_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop/internal/msgdb"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/bulk"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/testkit/dbtest"
	"github.com/backstopmq/backstop/internal/testkit/testlink"
	"github.com/backstopmq/backstop/internal/wire"
)

func (b caseDB) now() time.Time {
	now, err := b.Now(b.t.Context())
	b.must(err)
	return now
}

// wantAudit compares each selected action's name and count, newest first.
func (b caseDB) wantAudit(f ops.AuditFilter, want string) []ops.Action {
	b.t.Helper()
	actions, err := b.Audit(b.t.Context(), f, 0, 0)
	b.must(err)
	var got []string
	for _, a := range actions {
		got = append(got, fmt.Sprint(a.Action, " ", a.Count))
	}
	if strings.Join(got, ", ") != want {
		b.t.Fatalf("%+v: got %q, want %q", f, got, want)
	}
	return actions
}

func TestAReplayThatLosesTheDatabaseIsInTheAuditAndNamesTheServer(t *testing.T) {
	b := newCaseDB(t)
	b.fail("orders.paid:billing", "boom", numberedKeys(60)...)
	link := testlink.New(t, dbtest.URL(t))
	db := dbtest.Open(t, msgdb.Config{URL: link.URL, Schema: b.db.Schema()})
	req := replayOf(deadCases)
	req.Rate = 100 // ten to a transaction
	report, err := ops.New(ops.Config{DB: db}).Replay(t.Context(), req, func(step bulk.Step) {
		if step.Done == 30 {
			link.Cut()
		}
	})
	if !errors.Is(err, input.ErrUnavailable) || !strings.HasPrefix(err.Error(), "the message DB at "+db.Address()) {
		t.Errorf("got %v, want it to name the message DB", err)
	}
	wantCounts(t, report, bulk.Report{Replayed: 30})
	b.wantAudit(ops.AuditFilter{}, "replay 30")
}

func TestTheAuditNamesWhatWasChangedAndCanBeSearched(t *testing.T) {
	b := newCaseDB(t)
	b.fail("orders.paid:billing", "boom", `A "1" 100%`)
	b.fail("mail.sent:shipping", "boom", numberedKeys(150)...)
	b.discard(bulk.Sweep{Filter: input.Filter{IDs: []int64{1}}}, bulk.Report{Discarded: 1})
	middle := b.now()
	b.replay(replayOf(deadCases), bulk.Report{Replayed: 150})
	forced := replayOf(input.Filter{Topic: "orders.paid", Group: "billing", Keys: []string{`A "1" 100%`}})
	forced.Force = true
	b.replay(forced, bulk.Report{Replayed: 1})

	actions := b.wantAudit(ops.AuditFilter{}, "force 1, replay 150, discard 1")
	if got, want := actions[2].Subject, `topic=orders.paid group=billing key="A \"1\" 100%" cases=[1]`; got != want {
		t.Errorf("got the subject %s, want %s", got, want)
	}
	if a := actions[1]; len(a.Keys) != 100 || !slices.Equal(a.Groups, []string{"mail.sent:shipping"}) {
		t.Errorf("got %+v, want its group and the first keys", a)
	}
	for f, want := range map[ops.AuditFilter]string{
		{Search: "BOB"}:              "discard 1",
		{Search: "fixed shipping"}:   "replay 150",
		{Search: "order-10"}:         "replay 150",
		{Search: `a "1" 100%`}:       "force 1, discard 1",
		{Search: "bob shipping"}:     "",
		{Search: "_ ?"}:              "",
		{Action: "force"}:            "force 1",
		{Until: middle}:              "discard 1",
		{Since: middle, Search: "%"}: "force 1",
	} {
		b.wantAudit(f, want)
	}
}

func TestACancellationKeepsItsFirstPersonAndReason(t *testing.T) {
	b := newCaseDB(t)
	b.must(b.db.Schedule(t.Context(), []msgdb.Scheduled{
		msgdb.NewScheduled("orders.paid", wire.Item{Key: "waiting", DueAt: 4e12}, false),
		msgdb.NewScheduled("orders.paid", wire.Item{Key: "sent", DueAt: 4e12}, false),
		msgdb.NewScheduled("orders.paid", wire.Item{Key: "withdrawn"}, true),
	}))
	b.must(b.db.MarkSent(t.Context(), "orders.paid", []string{"sent"}))
	for _, step := range []struct {
		by   input.By
		want []string
	}{
		{byAnn, []string{"cancelled.", "too_late.", "cancelled it was already cancelled at", "unknown."}},
		{byBob, []string{"cancelled it was already cancelled by ann", "too_late.", "cancelled it", "cancelled it"}},
	} {
		req := ops.CancelRequest{Topic: "orders.paid", Keys: []string{"waiting", "sent", "withdrawn", "unknown"}, By: step.by}
		results, err := b.Cancel(t.Context(), req)
		b.must(err)
		for i, r := range results {
			if got := strings.TrimSpace(string(r.Outcome)+" "+r.Detail) + "."; !strings.HasPrefix(got, step.want[i]) {
				t.Errorf("%s cancelled %s: got %q, want %q", step.by.Actor, r.Key, got, step.want[i])
			}
		}
	}
	b.wantAudit(ops.AuditFilter{}, "cancel 2")
	got, err := b.Status(t.Context(), "", "waiting")
	if err != nil || got[0].Actor != "ann" || got[0].Reason != "fixed" || got[0].CancelledAt.IsZero() {
		t.Errorf("got %+v and %v", got, err)
	}
}
