//go:build slow

package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/msgdb"
	itopology "github.com/backstopmq/backstop/internal/topology"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/topology"
	"github.com/backstopmq/backstop/upstream"
)

// sendDuring sends one message after another, from before change until after it.
func (r *liveRig) sendDuring(change func()) (keys []string) {
	r.t.Helper()
	topic, err := upstream.NewTopic(r.Upstream(upstream.Config{}), upstream.TopicConfig[int]{Name: r.topic})
	if err != nil {
		r.t.Fatal(err)
	}
	send := func() error {
		keys = append(keys, fmt.Sprint("live", len(keys)))
		return topic.Send(r.t.Context(), backstop.Message[int]{Key: keys[len(keys)-1]})
	}
	if err := send(); err != nil {
		r.t.Fatal(err)
	}
	stop := r.Go(func(ctx context.Context) error {
		for ctx.Err() == nil {
			time.Sleep(20 * time.Millisecond)
			if err := send(); err != nil {
				return err
			}
		}
		return send()
	})
	change()
	stop()
	return keys
}

// handleAll consumes as a group until each of the keys has a receipt.
func (r *liveRig) handleAll(group string, keys []string) []consumed {
	r.t.Helper()
	run := r.start("consume --topic TOPIC --group "+group, "")
	r.Group("orders.paid", group).WaitForReceipt(keys...)
	run.interrupt()
	return liveLines[consumed](r.t, r.check(run, 0))
}

func TestChangingCheckAfterAndGroupsUnderTrafficLosesNothing(t *testing.T) {
	t.Parallel()
	r := newLiveRig(t, topology.Group{Name: "billing"})
	r.configure("groups: [billing], check_after: 1s")
	r.want(0, "topology plan", "Nothing to change.")
	r.configure("groups: [billing], check_after: 3s")
	r.want(0, "topology apply")
	early := r.sendKeys("early", 3) // their checks wait in a queue that is about to be retired

	r.configure("groups: [billing, audit], check_after: 500ms")
	plan := r.want(0, "topology plan", "set     check_after of topic TOPIC: 3s -> 500ms\n", "add     group audit of TOPIC", ".delay.500ms\n", "declare queue backstop:TOPIC:audit\n")
	live := r.sendDuring(func() {
		if applied := r.want(0, "topology apply"); applied != plan {
			t.Errorf("the plan was\n%s\nand apply did\n%s", plan, applied)
		}
	})
	late := r.sendKeys("late", 3)
	r.want(0, "topology plan", "Nothing to change.")

	// All messages are gone, so a message is resent only if its check survived.
	billing, audit := r.Group("orders.paid", "billing"), r.Group("orders.paid", "audit")
	all := slices.Concat(early, live, late)
	r.waitForQueue("billing", len(all), 0)
	billing.PurgeQueue()
	audit.PurgeQueue()
	resent := r.start("consume --topic TOPIC --group audit", "")
	r.handleAll("billing", all)
	audit.WaitForReceipt(late...)
	resent.interrupt()
	for _, c := range audit.Cases() {
		if strings.HasPrefix(c.Key, "early") || c.Key == live[0] {
			t.Errorf("the new group is expected to handle an earlier message: %+v", c)
		}
	}
}

func TestPruneShowsWhatItClosesAndApplyBringsAGroupBack(t *testing.T) {
	t.Parallel()
	r := newLiveRig(t, topology.Group{Name: "billing"}, topology.Group{Name: "legacy"})
	legacy := r.Group("orders.paid", "legacy")
	keys := r.sendKeys("k", 3)
	for _, key := range keys {
		legacy.WaitForCase(key, "waiting")
	}
	r.waitForQueue("legacy", 3, 0)

	r.configure("groups: [billing], check_after: 1s")
	const shown = "remove  group legacy of TOPIC (cases to close: 3, messages to delete: 3, consumers: 0)"
	r.want(0, "topology plan --prune", shown)
	r.want(0, "topology apply", shown, "Skipped without --prune")
	r.waitForQueue("legacy", 3, 0)
	legacy.WaitForCase("k0", "waiting")

	changes := liveLines[itopology.Change](t, r.want(0, "topology apply --prune --json --by ada --reason retired"))
	if len(changes) != 1 || changes[0].Action != "remove" || changes[0].Skipped || changes[0].Group != "legacy" || changes[0].Cases != 3 {
		t.Errorf("apply printed %+v", changes)
	}
	for _, c := range legacy.Cases() {
		if c.Outcome != "removed" {
			t.Errorf("left %+v", c)
		}
	}
	r.want(0, "audit", "prune", "ada", "retired")
	r.StartCallback() // with the old file
	r.want(0, "topology plan --prune", "Nothing to change.")
	r.want(1, "consume --topic TOPIC --group legacy", "no queue")
	r.handleAll("billing", keys)

	r.configure("groups: [billing, legacy], check_after: 1s")
	r.want(0, "topology apply", "add     group legacy")
	r.handleAll("legacy", r.sendKeys("back", 1))
	// A check that is stored during a prune can still open a case, which the last plan below would show.
	r.Group("orders.paid", "billing").WaitForCase("back0", "waiting")

	r.want(0, "send --topic TOPIC --key later --body x --delay 1h")
	r.write("topics: {TOPIC2: {}}")
	r.WaitFor("the delayed message to be stored", func() error {
		if plan := r.want(0, "topology plan"); !strings.Contains(plan, "(delayed messages to cancel: 1)") {
			return fmt.Errorf("the plan is\n%s", plan)
		}
		return nil
	})
	r.want(0, "topology apply --prune", "add     topic TOPIC2", "remove  topic TOPIC (")
	r.want(0, "topology plan --prune", "Nothing to change.")
	r.want(1, "send --topic TOPIC --key k --body x", "unknown topic")
}

func TestANewTTLNeedsANewQueueAndReplacingItLosesNothing(t *testing.T) {
	t.Parallel()
	r := newLiveRig(t, topology.Group{Name: "notices", TTL: time.Hour})
	r.configure("groups: [{name: notices, ttl: 1d}], check_after: 1s")
	const differs = "inequivalent arg 'x-message-ttl'"
	r.want(0, "topology apply", "ttl of group notices of TOPIC: 1h -> 1d", differs, "Skipped", "--replace-queues")
	r.want(0, "topology plan", differs)

	consumer := r.start("consume --topic TOPIC --group notices", "")
	r.waitForQueue("notices", 0, 1)
	r.want(1, "topology apply --replace-queues", "while it has consumers")
	consumer.interrupt()
	r.check(consumer, 0)
	r.waitForQueue("notices", 0, 0)

	// With no callback service nothing is resent, so the queues alone must keep every message.
	r.StopCallback()
	keys := r.sendKeys("k", 150)
	keys = append(keys, r.sendDuring(func() { r.want(0, "topology apply --replace-queues") })...)
	r.want(0, "topology plan", "Nothing to change.")

	// A queue replacement that is killed halfway leaves this state.
	ch, spare := r.channel(), itopology.Spare(&msgdb.Group{TopicName: r.topic, Name: "notices"})
	if err := spare.Declare(ch); err != nil {
		t.Fatal(err)
	}
	if err := ch.Publish("", spare.Name, false, false, wire.Message{Topic: r.topic, Key: "stranded"}.Publishing()); err != nil {
		t.Fatal(err)
	}
	r.WaitFor("the stranded message", func() error {
		if plan := r.want(0, "topology plan", "was interrupted"); !strings.Contains(plan, "messages to move: 1,") {
			return fmt.Errorf("the plan is\n%s", plan)
		}
		return nil
	})
	r.want(0, "topology apply")
	r.want(0, "topology plan", "Nothing to change.")

	run := r.start("consume --topic TOPIC --group notices", "")
	r.waitForText(&run.stdout, `"key":"stranded"`) // the last in the queue
	run.interrupt()
	printed := r.check(run, 0)
	if lost := slices.DeleteFunc(keys, func(key string) bool { return strings.Contains(printed, `"key":"`+key+`"`) }); len(lost) > 0 {
		t.Errorf("lost %v", lost)
	}
}
