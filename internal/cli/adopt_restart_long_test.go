//go:build slow

package cli

import (
	"log/slog"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/backstopmq/backstop/callback"
	"github.com/backstopmq/backstop/internal/testkit/testproc"
	"github.com/backstopmq/backstop/msgdb"
	"github.com/backstopmq/backstop/topology"
)

func TestAReplicaThatRestartsWithAnOldFileStillResendsToTheAdoptedQueue(t *testing.T) {
	t.Parallel()
	o := newOldSystem(t)
	o.apply("groups: [robot]")
	o.apply("groups: [{name: robot, queue: TOPIC.q, receipts: false, dead_letters: {exchange: TOPIC.dlx, queue: TOPIC.dlq}}]")
	o.StopCallback()

	db, err := msgdb.Open(o.MessageDB)
	o.must(err)
	t.Cleanup(func() { _ = db.Close() })
	var log testproc.Output
	replica, err := callback.New(callback.Config{
		BrokerURL: o.BrokerURL, DB: db, Log: slog.New(slog.NewTextHandler(&log, nil)),
		Spec: topology.Spec{Topics: []topology.Topic{{
			Name: o.topic, Groups: []topology.Group{{Name: "robot"}}, Backoff: topology.Backoff{First: 100 * time.Millisecond},
		}}},
	})
	o.must(err)
	stop := o.Go(replica.Run)
	o.WaitFor("the replica to be ready", replica.Ready)

	o.publish(amqp.Publishing{MessageId: "7"})
	o.must(o.get(".q").Reject(false))
	if d := o.get(".q"); d.MessageId != "7" {
		t.Errorf("the adopted queue got %+v, want the resend", d)
	}
	for _, part := range []string{"level=WARN", "backstop topology apply", "group=robot setting=queue stored=" + o.topic + ".q "} {
		o.waitForText(&log, part)
	}

	stop()
	o.apply("groups: [robot]", "queue of group robot of TOPIC: TOPIC.q -> backstop:TOPIC:robot")
	o.want(0, "topology plan", "Nothing to change.")
}
