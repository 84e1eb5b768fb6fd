package console_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/upstream"
)

func TestTheConsoleTheAPIAndTheCommandsShowWhatWaitsBehindADeadCase(t *testing.T) {
	s := newShop(t, "billing")
	paid, err := upstream.NewTopic(s.Upstream(upstream.Config{}), upstream.TopicConfig[[]byte]{Name: s.topic})
	s.must(err)
	msgs := orders("next-", 13)
	msgs[0].Key, msgs[1].Key = "bad"+markup, "next"+markup
	for i := range msgs {
		msgs[i].OrderingKey = "order" + markup
	}
	s.must(backstop.InTx(t.Context(), s.DB, func(tx *backstop.Tx) error { return paid.SendTx(t.Context(), tx, msgs...) }))
	s.Consume(func(c *consumer.Consumer) error {
		sub := consumer.Subscription[[]byte]{Topic: s.topic, Group: "billing", Ordered: true, Tries: 1}
		return consumer.HandleTx(c, sub, func(_ context.Context, _ *backstop.Tx, d consumer.Delivery[[]byte]) error {
			if strings.HasPrefix(d.Key, "bad") {
				return errors.New("no address")
			}
			return nil
		})
	})

	s.waitFor(keyPath(msgs[0].Key), "Blocks 12 later messages, beginning with: next"+markup+" of "+s.topic+", next-3 of")
	waitsFor := fmt.Sprintf("key %q of %s (case ", msgs[0].Key, s.topic)
	page := s.want(200, "GET "+keyPath("next-13"), "Waits for "+waitsFor, ", dead)", "blocked by an earlier message")
	dead := regexp.MustCompile(`href="/cases/(\d+)">Open case`).FindStringSubmatch(page)[1]
	s.want(200, "GET /cases/"+dead, "Ordering key order"+markup, "Blocks 12 later messages")
	s.want(200, "GET /causes", `12 it came before its predecessor, key "*" of`)

	s.wantCommand("waits for "+waitsFor+dead+", dead)", "status", "next-13")
	s.wantCommand(`key "next-11" of `+s.topic+" and 2 more", "status", msgs[0].Key)
	s.wantCommand("Ordering key: order"+markup, "cases", "show", "next-13")
	s.wantCommand(`"blocked_by":{"case_id":`+dead+",", "status", "next-13", "--json")
	s.wantCommand(`"blocks":12,"behind":[{"case_id":`, "status", msgs[0].Key, "--json")
	if listed := s.wantCommand("next-13", "cases", "list", "next-13", "--json"); strings.Contains(listed, "due_at") {
		t.Errorf("a blocked case has a due time: %s", listed)
	}

	s.want(200, "POST /discard?ticked=1&id="+dead+" reason=a+test+order", "Discarded 1")
	s.waitFor("/cases?state=handled", "12 cases")
}
