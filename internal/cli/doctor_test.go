package cli

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/internal/cli/doctor"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
)

// diagnose runs the doctor, and returns the check and status of each finding that is not ok.
func (r *liveRig) diagnose(status int, parts ...string) string {
	r.t.Helper()
	var found []string
	for _, f := range liveLines[doctor.Finding](r.t, r.want(status, "doctor --json", parts...)) {
		if f.Status != "ok" {
			found = append(found, f.Check+":"+string(f.Status))
		}
	}
	return strings.Join(found, " ")
}

func (r *liveRig) wantDiagnosis(status int, want string, parts ...string) {
	r.t.Helper()
	if got := r.diagnose(status, parts...); got != want {
		r.t.Errorf("the doctor found %q, want %q", got, want)
	}
}

func TestTheDoctorNamesEachProblemOfARunningSystem(t *testing.T) {
	t.Parallel()
	r := newLiveRig(t, topology.Group{Name: "billing"})
	r.configure("groups: [billing], check_after: 1s")
	r.wantDiagnosis(1, "consumers:problem reconcile:warning", "group billing of TOPIC has no consumer", "start its consumer", "problems found: 1")

	r.start("consume --topic TOPIC --group billing", "")
	r.waitForQueue("billing", 0, 1)
	r.want(0, "doctor", "ok       consumers   every group has a consumer\n")

	r.configure("groups: [audit], check_after: 2s")
	r.want(1, "doctor", "problem  topology    applying the file would set check_after of topic TOPIC: 1s -> 2s\n                     Remedy: run \"backstop topology apply\".\n",
		"the file would add group audit", "the file does not have group billing", "group billing has a consumer")
	r.configure("groups: [billing], check_after: 1s")

	r.want(0, "pause --topic TOPIC --by ada")
	r.wantDiagnosis(0, "cases:warning reconcile:warning", "ada paused group billing", "backstop resume")
	r.want(0, "resume --topic TOPIC")

	r.StopCallback()
	exec := func(statement string) {
		t.Helper()
		if _, err := r.DB.ExecContext(t.Context(), strings.ReplaceAll(statement, "SCHEMA", r.MessageDB.Schema)); err != nil {
			t.Fatal(err)
		}
	}
	exec(`INSERT INTO SCHEMA.cases (group_id, key, generation, state, due_at, version, last_event, cause, failure, attempts, forgiven,
			replayed, put_off, sent_at, opened_at, renewed_at, updated_at, happened, source, has_copy)
		SELECT id, state, 0, state, due_at, 1, 'dead_letter', '', '', 0, 0, false, false, now(), now(), now(), now(), true, 'copy', false
		FROM SCHEMA.groups, (VALUES ('dead', NULL), ('stuck', now() - interval '1 hour')) c (state, due_at)`)
	err := r.channel().PublishWithContext(t.Context(), wire.DomainOf(r.topic).Parked(), "", false, false, amqp.Publishing{Body: []byte("?")})
	r.WaitFor("the doctor to see it all", func() error {
		if got := r.diagnose(1); err != nil || !strings.HasPrefix(got, "service:problem parked:problem cases:") {
			return fmt.Errorf("it found %q; publishing: %w", got, err)
		}
		return nil
	})
	r.want(1, "doctor", "no callback service reads", "has parked frames: 1", "has dead cases: 1", "a stuck case that has been due for 1h0m", "resend-stuck")

	exec(`UPDATE SCHEMA.groups SET tripped_at = now(), tripped_reason = 'it failed 90% of its recent messages'`)
	if out := r.want(1, "doctor", "the breaker paused group billing", "it failed 90%"); strings.Contains(out, "has been due") {
		t.Errorf("a paused group's case counts as overdue:\n%s", out)
	}
}
