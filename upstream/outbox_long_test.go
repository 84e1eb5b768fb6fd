//go:build slow

package upstream_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/consumer"
	"github.com/backstopmq/backstop/internal/testkit/testlink"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/upstream"
)

func TestPublishThatNeverArrives(t *testing.T) {
	t.Parallel()
	payOnALosingLine(t, testlink.ToServer, `"Cents":250`, 0)
}

func TestConfirmThatNeverComesBack(t *testing.T) {
	t.Parallel()
	payOnALosingLine(t, testlink.FromServer, basicAck, 1)
}

func TestAnyMessageComesThroughTheOutboxADelayAndACaseUnchanged(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{})
	piece := rapid.OneOf(rapid.SampledFrom([]string{`'`, `"`, `\`, `\u0000`, `\\u0000`, `?`, `$1`, `--`, `{a,b}`, "NULL", " ", "\n"}), rapid.StringMatching(`[^\x00]{1,3}`))
	text := rapid.Map(rapid.SliceOfN(piece, 1, 5), func(pieces []string) string { return strings.Join(pieces, "") })
	message := rapid.Custom(func(t *rapid.T) backstop.Message[[]byte] {
		return backstop.Message[[]byte]{Key: text.Draw(t, "key"), Headers: rapid.MapOfN(text, text, 0, 3).Draw(t, "headers"), Body: rapid.SliceOf(rapid.Byte()).Draw(t, "body")}
	})

	sent := map[string]backstop.Message[[]byte]{}
	for driver, db := range s.drivers() {
		msgs := []backstop.Message[[]byte]{{}, {}, {Body: []byte{}}, {Headers: map[string]string{"path": `C:\u0000`}}}
		for seed := range 40 {
			msgs = append(msgs, message.Example(seed))
		}
		for i := range msgs {
			msgs[i].Key = driver + asJSON(i) + ":" + msgs[i].Key
			if i%2 == 1 {
				msgs[i].NotBefore = time.Now()
			}
			sent[msgs[i].Key] = msgs[i]
		}
		idle, err := upstream.New(upstream.Config{BrokerURL: s.BrokerURL, DB: db, Outbox: rareSweeps})
		must(t, err)
		topic, err := upstream.NewTopic(idle, upstream.TopicConfig[[]byte]{Name: s.topic})
		must(t, err)
		must(t, backstop.InTx(t.Context(), db, func(tx *backstop.Tx) error { return topic.SendTx(t.Context(), tx, msgs...) }))
		s.makeRowsDue()
		s.replica(stored, upstream.Config{DB: db, Outbox: frequentSweeps})
		s.await(`SELECT DISTINCT state FROM backstop_outbox`, "published")
	}

	s.lose(len(sent))
	s.Consume(func(c *consumer.Consumer) error {
		return consumer.Handle(c, consumer.Subscription[[]byte]{Topic: s.topic, Group: "billing"}, func(_ context.Context, d consumer.Delivery[[]byte]) error {
			if want, ok := sent[d.Key]; !ok || !bytes.Equal(d.Body, want.Body) || !maps.Equal(d.Headers, want.Headers) {
				t.Errorf("got %#v, want %#v", d.Message, want)
			}
			return nil
		})
	})
	s.billing.WaitForReceipt(slices.Collect(maps.Keys(sent))...)
}

func TestReplicasThatSweepAtOncePublishEachRowOnce(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{checkAfter: never})
	// At this level, two sweeps that meet would fail each other.
	strict := openPgx(t, s.DatabaseURL+"&default_transaction_isolation=serializable")
	var replicas []*replica
	for range 4 {
		replicas = append(replicas, s.replica(stored, upstream.Config{DB: strict, Outbox: rareSweeps}))
	}
	keys := numbered("order", 1200)
	s.exec(`
		CREATE TABLE claims AS SELECT key, due_at AS previous_due, due_at AS claimed_at FROM backstop_outbox LIMIT 0;
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO claims VALUES (NEW.key, OLD.due_at, clock_timestamp());
			RETURN NEW;
		END $$;
		CREATE TRIGGER note AFTER UPDATE ON backstop_outbox FOR EACH ROW WHEN (NEW.due_at > now()) EXECUTE FUNCTION note()`)
	s.leaveRows(s.topic, keys...)

	s.WaitFor("the sweeps to publish all rows", func() error {
		var sweeps errgroup.Group
		for _, p := range replicas {
			sweeps.Go(func() error {
				if _, err := p.Sweep(t.Context()); !errors.Is(err, context.DeadlineExceeded) { // a timeout on a busy machine is not an error
					return err
				}
				return nil
			})
		}
		must(t, sweeps.Wait())
		return s.gives(`SELECT DISTINCT state FROM backstop_outbox`, "published")
	})
	s.expect(`SELECT key FROM claims WHERE claimed_at < previous_due`) // claimed while another replica held the lease
	s.expect(`SELECT count(DISTINCT key) FROM claims`, "1200")
	s.expect(`SELECT count(*) FROM claims`, asJSON(s.awaitDepth(len(keys))))
}

func TestOutboxPurgeTakesOnlyPublishedRowsPastTheRetention(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{checkAfter: never})
	s.leaveRows(s.Topic("nowhere.paid"), append(numbered("old", 2100), "young", "pending", "failed")...)
	s.exec(`UPDATE backstop_outbox SET due_at = now() - CASE key WHEN 'young' THEN interval '23 hours' ELSE interval '25 hours' END,
		state = CASE WHEN key IN ('pending', 'failed') THEN key ELSE 'published' END`)
	s.replica(stored, upstream.Config{Outbox: rareSweeps})
	s.await(`SELECT count(*) FROM backstop_outbox`, "3")
	s.expect(rowStates, "young published", "pending pending", "failed failed")
}

func TestPublisherReplacesAConnectionThatConfirmsNothing(t *testing.T) {
	t.Parallel()
	s := startShop(t, shopConfig{checkAfter: never})
	link := testlink.New(t, s.BrokerURL)
	// The broker lowers this heartbeat to 60 s, which would end the connection after 90 s. The log shows what came first.
	var log testproc.Output
	p := s.replica(stored, upstream.Config{
		BrokerURL: link.URL + "?heartbeat=600", Outbox: rareSweeps, Log: slog.New(slog.NewTextHandler(&log, nil)),
	})
	link.HalfOpen()
	must(t, p.pay(t.Context(), "order-1"))

	time.Sleep(45 * time.Second) // the publisher waits for a minute, which is more than the wait below allows
	expectError(t, p.Ready(), "confirmed nothing")
	s.await(rowStates, "order-1 published")
	s.WaitFor("the upstream to be ready", p.Ready)
	if !strings.Contains(log.String(), "closed the connection, because the broker has confirmed nothing") {
		t.Errorf("the publisher did not close the connection itself; its log is:\n%s", log.String())
	}
}
