package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/sync/errgroup"

	"github.com/backstopmq/backstop"
	"github.com/backstopmq/backstop/internal/cli/records"
	"github.com/backstopmq/backstop/internal/ops"
	"github.com/backstopmq/backstop/internal/ops/input"
	"github.com/backstopmq/backstop/internal/settings"
	"github.com/backstopmq/backstop/internal/wire"
	"github.com/backstopmq/backstop/upstream"
)

const (
	sendBatch      = 1000
	sendBatchBytes = 4 << 20
)

func sendCommand() command {
	return command{
		name:    "send",
		summary: "send one message, or all messages in a file",
		about: "The file must be JSON Lines or one JSON array. The whole file is validated before anything is sent.\n" +
			"Backstop keeps a copy of each body in the message's check, so it can resend without an upstream.",
		example: "backstop send --topic orders.paid --key 1042 --body '{\"cents\":1999}'\n" +
			"backstop send --topic orders.paid --file orders.jsonl --key-field id\n" +
			"backstop send --topic orders.paid --key 1043 --body '{}' --delay 15m",
		flags: []cli.Flag{
			&cli.StringFlag{Name: "topic", Usage: "send to `TOPIC`"},
			&cli.StringFlag{Name: "key", Usage: "send one message with this `KEY`"},
			&cli.StringFlag{Name: "body", Usage: "use `TEXT` as the body of that message"},
			&cli.StringFlag{Name: "file", Usage: "send each JSON object in `FILE`; use - for stdin"},
			&cli.StringFlag{Name: "key-field", Value: "id", Usage: "take each object's key from `FIELD`"},
			&cli.IntFlag{Name: "from-line", Value: 1, Usage: "skip the objects that begin before line `N`"},
			&cli.StringFlag{Name: "delay", Usage: "deliver after `DURATION`, such as 5s or 7d; at most a year"},
			&cli.StringFlag{Name: "at", Usage: "deliver at `TIME`, such as 2031-01-31T09:00:00+08:00"},
		},
		required: []string{"topic"},
		run:      send,
	}
}

// sendResult is what send prints.
type sendResult struct {
	Topic     string    `json:"topic"`
	Sent      int       `json:"sent"`
	NotBefore time.Time `json:"not_before,omitzero"`
}

func send(ctx context.Context, c *call) error {
	topic := c.flags.String("topic")
	if err := wire.CheckTopic(topic); err != nil {
		return usagef("%w", err)
	}
	notBefore, err := sendTime(c)
	if err != nil {
		return err
	}
	spool, contentType, err := sendInput(ctx, c)
	if err != nil {
		return err
	}
	defer spool.Close()
	if _, err := c.requireDomain(ctx, topic); err != nil {
		return err
	}
	result := sendResult{Topic: topic, NotBefore: notBefore()}
	due := ""
	if !result.NotBefore.IsZero() {
		due = ", due at " + input.LocalTime(result.NotBefore)
		// The broker accepts a delayed message for any topic of a known domain, so check the topic here.
		if c.Getenv(envDatabaseURL) != "" {
			known := withAdmin(func(ctx context.Context, _ *call, a *ops.Admin) error { return a.RequireTopic(ctx, topic) })
			if err := known(ctx, c); err != nil {
				return err
			}
		}
	}

	up, err := upstream.New(upstream.Config{BrokerURL: c.Getenv(envBrokerURL), DrainTimeout: time.Second, Log: c.log})
	if err != nil {
		return err
	}
	stored := c.storedTopic(ctx, topic)
	to, err := upstream.NewTopic(up, upstream.TopicConfig[[]byte]{
		Name: topic, Codec: verbatim(contentType), Exchange: stored.Exchange, RoutingKey: stored.RoutingKey,
	})
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var g errgroup.Group
	g.Go(func() error { return up.Run(running) })
	result.Sent, err = sendRecords(ctx, c, to, spool, result.NotBefore)
	stop()
	if err = cmp.Or(err, g.Wait()); err != nil {
		return err
	}
	return c.print(result, "Sent %d to %s%s.", result.Sent, topic, due)
}

// sendRecords sends the records in order and returns how many the broker has confirmed. When interrupted, it
// finishes the current batch, so that the count is exact.
func sendRecords(ctx context.Context, c *call, to *upstream.Topic[[]byte], spool *records.Spool,
	notBefore time.Time) (sent int, err error) {
	bar := c.progress("sending")
	defer bar.clear()
	line := 0 // no unconfirmed record begins before this line
	failed := func(err error) error {
		if sent == 0 {
			return err
		}
		return fmt.Errorf("%w; %d of %d messages were confirmed; to continue, run the command again with --from-line %d",
			err, sent, spool.Len(), line)
	}
	for batch, err := range spool.Batches(sendBatch, sendBatchBytes) {
		if err != nil {
			return sent, failed(err)
		}
		line = batch[0].Line
		if ctx.Err() != nil {
			return sent, failed(exitStatus(statusInterrupted, errors.New("interrupted")))
		}
		messages := make([]backstop.Message[[]byte], len(batch))
		for i, r := range batch {
			messages[i] = backstop.Message[[]byte]{Key: r.Key, Body: r.Body, NotBefore: notBefore}
		}
		if err := to.Send(context.WithoutCancel(ctx), messages...); err != nil {
			return sent, failed(err)
		}
		sent, line = sent+len(batch), batch[len(batch)-1].Line
		bar.set(sent, spool.Len())
	}
	return sent, nil
}

// sendTime reads --delay and --at. The returned function gives the delivery time, or zero for no delay. A delay
// counts from the call to that function, because reading the input can take a long time.
func sendTime(c *call) (func() time.Time, error) {
	const year = 366 * 24 * time.Hour
	var at time.Time
	switch {
	case c.flags.IsSet("delay") && c.flags.IsSet("at"):
		return nil, usagef("use --delay or --at, not both")
	case c.flags.IsSet("delay"):
		delay, err := settings.ParseDuration(c.flags.String("delay"))
		if err != nil {
			return nil, usagef("--delay %q %w", c.flags.String("delay"), err)
		} else if delay > year {
			return nil, usagef("--delay is more than a year; send the message closer to its delivery time")
		}
		return func() time.Time { return time.Now().Add(delay) }, nil
	case c.flags.IsSet("at"):
		var err error
		at, err = time.Parse(time.RFC3339, c.flags.String("at"))
		switch {
		case err != nil:
			return nil, usagef("--at %q is not a time with a time zone; write it like %s",
				c.flags.String("at"), input.LocalTime(time.Now()))
		case time.Until(at) < 0:
			return nil, usagef("--at %s is in the past; leave it out to send immediately", c.flags.String("at"))
		case time.Until(at) > year:
			return nil, usagef("--at is more than a year away; send the message closer to its delivery time")
		}
	}
	return func() time.Time { return at }, nil
}

// verbatim is a codec that leaves bytes unchanged. Its value is the content type.
type verbatim string

func (v verbatim) ContentType() string              { return string(v) }
func (verbatim) Encode(body []byte) ([]byte, error) { return body, nil }
func (verbatim) Decode(body []byte) ([]byte, error) { return body, nil }
